"""`promptmoge eval`: the report's measures and tables, for any method."""
