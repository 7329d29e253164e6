"""Moves the elements of a tensor, or of a slice, between a file and memory, whatever the format."""
