"""The top-level package `gloo` that Caffe2 programs import."""
