"""Distilling the original into a compressed network, from the ONNX graph alone."""
