"""Trees of named columns, and the blobs or arrays that they hold."""
