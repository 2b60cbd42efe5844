"""Camera maths, the prompt and the metric attachment: tensors in, tensors out, no files."""
