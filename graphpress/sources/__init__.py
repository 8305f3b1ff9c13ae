"""The user's model, from any kind of file or object, as ONNX."""
