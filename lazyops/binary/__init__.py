"""Reads a shared library without loading it, and explains why it will not load."""
