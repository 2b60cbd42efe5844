"""Checks, mends and refines a scan's camera poses."""
