"""Seeded scenes and sensors. Imports nothing beyond NumPy, Numba and OpenCV, so any GPU machine can run it."""
