"""One `Api` for each interface that an environment may have. Each plays the loop that its library documents."""
