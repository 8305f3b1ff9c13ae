"""Masked, batched environments. They know nothing of ONNX."""
