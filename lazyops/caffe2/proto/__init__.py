"""The modules of `caffe2.proto`."""
