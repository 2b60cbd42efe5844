"""The report's whole method at sizes that a laptop can train."""
