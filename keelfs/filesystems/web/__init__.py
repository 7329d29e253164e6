"""`http://` and `https://`."""
