"""`promptmoge bench`: time and memory, through each door that users come in by."""
