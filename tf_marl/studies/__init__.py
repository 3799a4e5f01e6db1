"""Runs many commands at once, such as one for each seed."""
