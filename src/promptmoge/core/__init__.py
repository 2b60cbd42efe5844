"""Frames, camera maths, the prompt and the metric attachment. It knows no model and no file format."""
