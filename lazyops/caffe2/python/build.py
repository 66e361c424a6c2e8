"""How Caffe2 was built, for the programs that ask."""

CAFFE2_NO_OPERATOR_SCHEMA = False
build_options: dict[str, str] = {}
