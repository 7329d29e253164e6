"""Moving bytes between URLs: one file, a tree, and `sync`."""
