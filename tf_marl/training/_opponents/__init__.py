"""Runs with opponents: fixed seats, self-play and PSRO."""
