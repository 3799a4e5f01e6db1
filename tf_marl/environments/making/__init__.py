"""Turns the name of an environment into a callable, and calls it."""
