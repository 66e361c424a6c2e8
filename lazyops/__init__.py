"""Loads native operator libraries only when they are needed."""
