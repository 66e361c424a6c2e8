"""`caffe2.distributed`."""
