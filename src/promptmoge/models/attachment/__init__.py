"""The report's metric attachment, which ties scale-free depth to a sensor."""
