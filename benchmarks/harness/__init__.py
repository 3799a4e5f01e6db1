"""What benchmarks share: running, timing, storing results, and making tables."""
