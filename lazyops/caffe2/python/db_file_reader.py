"""Reading a dataset from a file."""

from lazyops.caffe2.python._stored import FileReader as DBFileReader

__all__ = ["DBFileReader"]
