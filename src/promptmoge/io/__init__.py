"""Readers and writers. Whatever a file holds, the rest of the package sees metres and upright pixels."""
