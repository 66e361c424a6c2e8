"""Caffe2's API, spelled over lazyops."""
