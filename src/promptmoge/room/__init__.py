"""Whole scans: agreement between frames, pose refinement, fusion, export and calibration."""
