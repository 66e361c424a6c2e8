"""The modules of `caffe2.python.serialized_test`."""
