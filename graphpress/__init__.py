"""Make ONNX models smaller and faster. The names below are the public ones; the modules are private."""

from graphpress.api import Result, compress
from graphpress.errors import BudgetError, GraphpressError, InputError

__all__ = ["BudgetError", "GraphpressError", "InputError", "Result", "compress"]
__version__ = "0.1.0"
