"""Make ONNX models smaller and faster. The command line is the public interface; all modules are private."""

__version__ = "0.1.0"
