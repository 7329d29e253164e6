"""File objects: reading, writing, compression, and what ends a writer."""
