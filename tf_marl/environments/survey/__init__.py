"""Finds the `Layout` of an environment in Python, by reading its spaces and playing it briefly."""
