"""Make ONNX models smaller and faster. The command line and `graphpress.tuner` are public; the rest is private."""

__version__ = "0.1.0"
