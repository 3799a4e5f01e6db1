"""Feeds and judges a run that learns from a log alone."""
