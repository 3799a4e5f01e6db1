"""Plays an environment at random, and reports its faults."""
