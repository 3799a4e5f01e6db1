"""Logged episodes: reading, checking and recording them."""
