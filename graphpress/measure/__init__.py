"""Everything that is measured on ONNX Runtime."""
