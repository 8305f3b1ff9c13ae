"""Names for array types."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
