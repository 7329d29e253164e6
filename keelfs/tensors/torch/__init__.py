"""Everything that needs torch: its tensors as targets and sources, and its own loader."""
