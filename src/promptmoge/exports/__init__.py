"""Folders for splatting and NeRF trainers."""
