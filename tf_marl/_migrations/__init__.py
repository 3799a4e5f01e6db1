"""Brings a stored run up to the present format. No other package knows an old format."""
