"""Environments that only the benchmarks use."""
