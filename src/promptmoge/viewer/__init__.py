"""The local page of `promptmoge view`."""
