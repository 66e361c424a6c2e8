"""Readers and writers of records, and the pipes between them."""
