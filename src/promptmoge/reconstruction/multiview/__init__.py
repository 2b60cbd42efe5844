"""Multi-view stereo that takes the model's depth as its prior."""
