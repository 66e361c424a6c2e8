"""Reading a slow source once, and from a file after that."""

from lazyops.jobs.stored import CachedReader

__all__ = ["CachedReader"]
