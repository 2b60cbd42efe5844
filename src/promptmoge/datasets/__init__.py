"""Frames with ground truth, for training and evaluation."""
