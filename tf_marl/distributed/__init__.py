"""Collection on a Ray cluster."""
