"""The compiled extensions. Each is imported when it is first needed."""
