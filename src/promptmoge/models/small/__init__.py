"""S: the small, sensor-anchored default model."""
