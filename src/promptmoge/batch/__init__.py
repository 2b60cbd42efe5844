"""Depth for whole scans as folders of files, here or on Ray."""
