"""Reads Gymnasium spaces as nests of arrays, with their masks and stacked frames."""
