"""Reading a slow source once, and from a file after that."""

from lazyops.caffe2.python._stored import CachedReader

__all__ = ["CachedReader"]
