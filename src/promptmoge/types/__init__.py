"""The values that pass between the parts: frames, captures, predictions and exceptions."""
