"""Fits a device's table of range bias."""
