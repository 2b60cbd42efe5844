"""Colour for a mesh, from the scan's photos."""
