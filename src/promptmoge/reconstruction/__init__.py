"""The one pipeline from a capture to posed depth."""
