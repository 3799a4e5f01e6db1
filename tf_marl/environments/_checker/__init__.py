"""`check`: a `Trial` plays the environment, and a `Report` tells what it found."""
