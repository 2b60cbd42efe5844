"""Turns a finished model into the report's A or B, from outside."""
