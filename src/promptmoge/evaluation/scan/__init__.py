"""Scores on a scan that has no truth, against what its photos alone prove."""
