"""A toolkit for models that run on ONNX Runtime."""
