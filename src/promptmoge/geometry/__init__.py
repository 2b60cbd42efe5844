"""Cameras, poses, points and normals."""
