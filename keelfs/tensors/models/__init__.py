"""Models as they lie in a directory: which file to open, shards, variants, and safe saves."""
