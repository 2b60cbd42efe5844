"""`open_capture`, and a reader for each app and data set."""
