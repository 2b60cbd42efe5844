"""From posed depth to a triangle mesh."""
