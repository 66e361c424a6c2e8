"""The compiled extensions. The engine is imported when it is first needed."""
