"""What one run of a network showed about its tensors."""

from __future__ import annotations

from dataclasses import dataclass

from graphpress.util.arrays import Array


@dataclass(frozen=True)
class TensorInfo:
    shapes: dict[str, tuple[int, ...]]
    values: dict[str, Array]  # of the tensors in `static`, and of small integer ones such as computed shapes
    static: set[str]  # constants, and tensors computed from constants alone
    fixed_size: bool  # whether all axes of the inputs but the batch are fixed
    trimmable: tuple[str, ...] = ()  # the mask and the other inputs by token, if no output depends on their padding
