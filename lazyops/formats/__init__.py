"""The file formats: Caffe2's protobuf messages, and nets stored as them."""
