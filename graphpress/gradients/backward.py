"""Backward passes from random projections of the answers, which say how much each tensor's errors matter.

The answers are put in units in which a small change's loss is its squared length, and are summed with random signs.
If g is that sum's gradient at a tensor, an error e in the tensor costs the mean of (g . e)^2 over the passes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from graphpress.data.bundles import Bundles
from graphpress.gradients.losses import every_term
from graphpress.gradients.student import TORCH_ERRORS, Student, Untrainable
from graphpress.measure.runtime import Session
from graphpress.metrics.readings import Readings
from graphpress.network.external import release_pages
from graphpress.network.network import Network, reads
from graphpress.util.memory import trim_heap
from graphpress.util.parallel import parallel_map

Result = TypeVar("Result")
MAX_BYTES = 1.5e9  # for the tensors and gradients of the passes that run at once
TRIMMED_BYTES = 5e8  # of a pass; a few of this size leave gigabytes of gaps in the heap


@dataclass(frozen=True)
class Pass:
    """Of one bundle of feeds, whose losses add up."""

    number: int
    values: dict[str, Tensor]
    gradients: dict[str, Tensor]  # 0 where none arrives


@dataclass(frozen=True)
class Answering:
    """A model, and how its answers are judged."""

    original: Session
    network: Network
    weights: Collection[str]
    readings: Readings
    temperature: float


class Backward:
    def __init__(self, model: Answering, watched: Sequence[str], shown: Sequence[str] = ()) -> None:
        """A pass has the values and gradients of the `watched` tensors, and the values of the `shown` ones."""
        self._model, self._watched, self._shown = model, list(dict.fromkeys(watched)), list(shown)
        self._terms = every_term(model.readings)
        self._outputs = [term.output.name for term in self._terms]
        self._student = Student(model.network, [*self._outputs, *self._watched, *self._shown], self._watched)

    def passes(self, bundles: Bundles, numbers: Iterator[int], reduce: Callable[[Pass], Result]) -> Iterator[Result]:
        """What `reduce` makes of the pass over each numbered bundle. Raises Untrainable if torch cannot follow."""
        model = self._model
        if not self._terms or not self._watched:
            raise Untrainable("no gradient reaches its outputs")
        weights = {name: torch.tensor(model.network.constants[name]) for name in model.weights}
        release_pages()
        first = bundles[0]
        found = self._student.check(first, weights, model.original.run(self._outputs, first))
        pass_bytes = 4 * sum(x.nbytes for x in found) + 1
        del found

        def reduced(number: int) -> Result:
            result = reduce(self._pass(bundles, number, weights))
            if pass_bytes > TRIMMED_BYTES:
                trim_heap()
            return result

        try:
            yield from parallel_map(reduced, numbers, max(1, int(MAX_BYTES / pass_bytes)), ahead=1)
        except TORCH_ERRORS as error:
            raise Untrainable("torch cannot differentiate one of its nodes") from error

    def _pass(self, bundles: Bundles, number: int, weights: dict[str, Tensor]) -> Pass:
        feed, rng = bundles[number], np.random.default_rng(number)
        real, tensors = bundles.samples.real_tokens(feed), self._student(feed, weights)
        values = dict(zip([*self._watched, *self._shown], tensors[len(self._terms) :], strict=True))
        total = torch.zeros((), requires_grad=True)
        for term, answer in zip(self._terms, tensors, strict=False):
            x = term.whitened(answer.float(), None if real is None else torch.tensor(real), self._model.temperature)
            total = total + (x * torch.tensor(2 * rng.integers(2, size=x.shape, dtype=np.int8) - 1)).sum()
        # A term is a mean over the bundle, and each of its feeds is to count in full.
        total = total * bundles.sizes[number] ** 0.5
        gradients = torch.autograd.grad(total, [values[name] for name in self._watched], materialize_grads=True)
        detached = {name: x.detach() for name, x in values.items()}
        return Pass(number, detached, dict(zip(self._watched, gradients, strict=True)))

    def blocked(self) -> set[str]:
        """The tensors that have lost some of their paths to the answers, in the passes so far."""
        blocked: set[str] = set()
        for node in reversed(self._model.network.nodes):
            if any(name in blocked or name in self._student.barriers for name in node.output):
                blocked.update(reads(node))
        return blocked
