"""A plan at a smaller and a larger size than the samples have, where the model leaves the size free.

Layers that are refitted, resized or dropped can come to rely on the one size that they were chosen at.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from graphpress.errors import InputError
from graphpress.families.interface import TextFamily
from graphpress.families.registry import family_of
from graphpress.measure.answers import Answer
from graphpress.measure.runtime import Session
from graphpress.measure.serving import Serving
from graphpress.metrics.quality import OtherSize, Quality, mean_of
from graphpress.util.arrays import Array, Feed
from graphpress.workload.full_length import long_split
from graphpress.workload.scorer import Reference
from graphpress.workload.splits import Split
from graphpress.workload.workload import Workload

CHECKED_SAMPLES = 16
# Of an image's sides, and of a length. Each is followed by others to try if the original does not take it.
SIDE_FACTORS, LENGTH_FACTORS = ((0.72, 0.5), (1.3, 2.0)), ((0.5, 0.75), (2.0, 1.25))
LARGEST_STRIDE = 32


class OtherSizes:
    def __init__(self, work: Workload) -> None:
        self._work = work

    def checked(self, quality: Quality, model: bytes) -> Quality:
        if not self._references:
            return quality
        session = self._work.open(model)
        found = tuple(self._at(name, reference, session, quality) for name, reference in self._references.items())
        return replace(quality, other_sizes=found)

    def _at(self, name: str, reference: Reference, session: Session, quality: Quality) -> OtherSize:
        """The samples are few, so only a loss that is clearly above that on validation counts, by its low end."""
        readings, count = self._work.readings, len(reference.split.samples)
        try:
            answers = _answers(session, reference.split)
        except InputError:
            return OtherSize(name, count, None, 0.0)
        loss = mean_of(np.array(list(map(readings.loss, reference.answers, answers)))).scaled(1)
        if loss.low <= quality.loss.high:
            return OtherSize(name, count, loss, 0.0)
        times = loss.low / readings.main.point_loss
        # A drop grows as the loss does, or as its root. The plan's own drop may show that its loss is worth less.
        own = quality.bound.high * loss.low / quality.loss.value if quality.loss.value else math.inf
        points = min(times, math.sqrt(times), own or math.inf)
        return OtherSize(name, count, loss, points)

    @cached_property
    def _references(self) -> dict[str, Reference]:
        """By the size, as it is reported."""
        found = {}
        for candidates in self._candidates():
            for name, split in candidates:
                with suppress(InputError):
                    found[name] = Reference(split, _answers(self._work.model.session, split))
                    break
        return found

    def _candidates(self) -> Iterator[list[tuple[str, Split]]]:
        """The smaller ones, then the larger."""
        work, samples = self._work, self._work.validation.samples
        if samples.axes or samples.fed_back or isinstance(family_of(samples.first), TextFamily) or work.model.generates:
            return  # their inputs depend on each other in ways of their own
        free = {
            value.name: [
                axis for axis, dim in enumerate(value.type.tensor_type.shape.dim) if axis and not dim.dim_value
            ]
            for value in work.model.network.shell.graph.input
        }
        free = {name: axes for name, axes in free.items() if axes and name in samples.first}
        if not free:
            return
        if math.isfinite(samples.real_length) and samples.batch == 1:
            for factors in LENGTH_FACTORS:
                lengths = [max(round(factor * samples.real_length), 3) for factor in factors]
                yield [(f"{length} tokens", long_split(work.validation, length)) for length in lengths]
            return
        has_image = any(_is_image(samples.first[name], axes) for name, axes in free.items())
        for factors in SIDE_FACTORS if has_image else LENGTH_FACTORS:
            yield [self._scaled(free, factor) for factor in factors]

    def _scaled(self, free: dict[str, list[int]], factor: float) -> tuple[str, Split]:
        validation = self._work.validation
        samples = validation.samples.split(validation.samples.feeds_for(CHECKED_SAMPLES))[0]

        def read(row: int) -> Feed:
            sample = samples.read(row)
            return sample | {name: _at_scale(sample[name][None], axes, factor)[0] for name, axes in free.items()}

        scaled = replace(samples, read=read, labels=None, queries=None, content=f"{samples.identity} x {factor}")
        name, axes = next(iter(free.items()))
        return "x".join(str(scaled.first[name].shape[axis]) for axis in axes), Split(validation.name, scaled, Serving())


def _answers(session: Session, split: Split) -> list[Answer]:
    with split.blamed():
        return split.serving.answers(session, split.samples)


def _is_image(x: Array, free: list[int]) -> bool:
    return x.ndim == 4 and x.dtype.kind in "fu" and free[-2:] in ([2, 3], [1, 2])


def _at_scale(x: Array, free: list[int], factor: float) -> Array:
    """An image is resized. Anything else is cut or repeated along its free axes, which keeps every value valid."""
    if not _is_image(x, free):
        for axis in free:
            x = x.take(np.arange(max(round(factor * x.shape[axis]), 1)), axis, mode="wrap")
        return x
    pixels = np.moveaxis(x, free[-2:], (2, 3))
    sides = []
    for side in pixels.shape[2:]:
        step = math.gcd(side, LARGEST_STRIDE, 2 ** max(side.bit_length() - 3, 0))  # many models need whole strides
        sides.append(step * max(round(factor * side / step), 1))
    resized = torch.nn.functional.interpolate(torch.tensor(pixels).float(), sides, mode="bilinear", antialias=True)
    return np.ascontiguousarray(np.moveaxis(resized.numpy(force=True), (2, 3), free[-2:]), x.dtype)
