"""ONNX Runtime: its libraries, and the choice of them for a model."""
