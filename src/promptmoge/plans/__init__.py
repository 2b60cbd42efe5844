"""Measurements of a meshed room."""
