"""Make ONNX models smaller and faster. The names below and those of `graphpress.tuner` are public; no others are."""

from graphpress.api import Result, compress
from graphpress.errors import BudgetError, GraphpressError, InputError

__all__ = ["BudgetError", "GraphpressError", "InputError", "Result", "compress"]
__version__ = "0.1.0"
