"""Programs that time other libraries. Each runs in a Python of its own, and prints one line of JSON last."""
