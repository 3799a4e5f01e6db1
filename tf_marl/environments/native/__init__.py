"""Steps, pads and wraps native environments."""
