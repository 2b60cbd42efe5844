"""The report's models L, A and B, and the MoGe-3 they are built on. One file for each part of the report."""
