"""Reading a dataset from a file."""

from lazyops.jobs.stored import FileReader as DBFileReader

__all__ = ["DBFileReader"]
