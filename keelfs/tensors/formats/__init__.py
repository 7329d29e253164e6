"""One module for each format: where its tensors lie, and how it is written."""
