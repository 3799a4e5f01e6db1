"""The run directory: its manifest, record, checkpoints, metrics and lock."""
