"""Finding the cores of scaled dot-product attention: softmax(scale * Q K' + masks) V.

Shapes are in B samples, H heads, S queries, T keys and D channels a head.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from graphpress.network.network import Network, attribute, is_op, reads
from graphpress.network.sizes import Sizes
from graphpress.network.tensor_info import TensorInfo

Perm = tuple[int, ...]
KEPT: Perm = (0, 1, 2, 3)
HEADS_SWAPPED: Perm = (0, 2, 1, 3)  # between (B, S, H, D) and (B, H, S, D)
LAST_SWAPPED: Perm = (0, 1, 3, 2)
ABSORBING = -1e9  # a score that is added to this or less is lost in float32, as if it had been replaced
OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
UNTYPED_OPS = ("Shape", "Size", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


@dataclass(frozen=True)
class Operand:
    """A tensor that is (B, H, S or T, D) once it is transposed by `perm`."""

    name: str
    perm: Perm

    def axis(self, of_heads_first: int) -> int:
        return self.perm[of_heads_first] - 4


@dataclass(frozen=True)
class Step:
    """A node that scales or masks the scores, which are its input at `slot`."""

    node: NodeProto
    slot: int
    factor: float | None = None


@dataclass(frozen=True)
class Cache:
    past: str
    new: Operand
    present: str


@dataclass(frozen=True)
class Core:
    query: Operand
    key: Operand
    value: Operand
    heads: int
    groups: int  # heads of the query for each head of the key and value
    one_head_size: bool  # whether the value's D is that of the query and key
    scale: float
    steps: list[Step]  # in order, from the first mask on
    whole_mask: bool  # whether the masks together have four axes, and S and T in full
    guarded: bool  # whether a query whose keys are all masked with -inf gives zeros, not NaN
    caches: tuple[Cache, Cache] | None  # of the key and the value
    score_shapes: list[str]  # the results of Shape nodes that read the scores
    weights: str  # (B, H, S, T), the result of the Softmax
    context: str  # (B, H, S, D)
    merged: str | None  # the same as (B, S, H, D)


def find_cores(network: Network, tensor_info: TensorInfo) -> list[Core]:
    """`tensor_info` is of this network, or of the one that it was pruned and rounded from."""
    softmaxes = [node for node in network.nodes if is_op(node, "Softmax") and attribute(node, "axis", -1) in (-1, 3)]
    if not softmaxes:
        return []
    finder = _Finder(network, tensor_info)
    return [core for node in softmaxes if (core := finder.core(node))]


class _Finder:
    def __init__(self, network: Network, tensor_info: TensorInfo) -> None:
        self._nodes, self._readers, self._sizes = network.nodes, network.readers(), Sizes(network, tensor_info)
        self._seen, self._other_floats = self._sizes.seen, _other_floats(network)
        self._fed = self._following(value.name for value in network.shell.graph.input)
        self._presents: set[str] = set()

    def core(self, softmax: NodeProto) -> Core | None:
        sizes, shape = self._sizes, self._seen(softmax.input[0])
        if len(shape) != 4 or not (before := self._scores(softmax.input[0])) or not (after := self._weights(softmax)):
            return None
        (first, steps), (second, between) = before, after
        inner = [first, *(step.node for step in steps), softmax, *between]
        inside = {node.output[0] for node in (*inner, second)}
        outside = [x for node in inner for x in self._read_by(node.output[0]) if not x or x.output[0] not in inside]
        if not all(node and is_op(node, "Shape") and not node.attribute for node in outside):
            return None  # the scores are needed for more than this
        operands = (*first.input, second.input[1])
        if any(len(self._seen(x)) != 4 or self._seen(x)[:2] != shape[:2] or x not in self._fed for x in operands):
            return None  # the fused operator broadcasts neither samples nor heads
        if self._other_floats.intersection(name for node in (*inner, second) for name in node.input):
            return None
        (query, a), (key, b) = self._source(operands[0], KEPT), self._source(operands[1], LAST_SWAPPED)
        value, _ = self._source(operands[2], KEPT, scaled=False)
        scale = a * b * math.prod(step.factor for step in steps if step.factor)
        if not (heads := sizes.size(query.name, query.axis(1))):
            return None
        while steps and steps[0].factor:
            steps = steps[1:]
        masks = [name for step in steps for slot, name in enumerate(step.node.input) if slot != step.slot]
        shapes = [self._seen(name) for name in masks]
        groups = 1
        if all(x[-3:-2] in ((), (1,)) for x in shapes) and (shared := self._unrepeated(key, value)):
            key, value, groups = *shared[:2], heads // shared[2]
        return Core(
            query=query,
            key=key,
            value=value,
            heads=heads,
            groups=groups,
            one_head_size=self._seen(operands[0])[3] == self._seen(operands[2])[3],
            scale=scale,
            steps=steps,
            whole_mask=min(shape[2:]) > 1 and any(x[2:] == shape[2:] for x in shapes),
            guarded=any(is_op(node, "IsNaN") for node in between) and not self._finite(steps),
            caches=self._caches(query, key, value, masks) if groups == 1 else None,
            score_shapes=[node.output[0] for node in outside if node],
            weights=softmax.output[0],
            context=second.output[0],
            merged=self._merged(second.output[0]),
        )

    def _read_by(self, name: str) -> list[NodeProto | None]:
        """None stands for the model's caller."""
        return [self._nodes[position] if position >= 0 else None for position in self._readers.get(name, ())]

    def _reader(self, name: str, *op_types: str) -> NodeProto | None:
        return next((node for node in self._read_by(name) if node and is_op(node, *op_types)), None)

    def _producer(self, name: str, *op_types: str) -> NodeProto | None:
        return node if (node := self._sizes.producers.get(name)) and is_op(node, *op_types) else None

    def _following(self, names: Iterable[str]) -> set[str]:
        """The names, and all that is computed from them."""
        found = set(names)
        waiting = list(found)
        while waiting:
            new = {name for node in self._read_by(waiting.pop()) if node for name in node.output} - found
            found |= new
            waiting += new
        return found

    def _is_copy(self, node: NodeProto) -> bool:
        if is_op(node, "Cast"):
            return attribute(node, "to") == TensorProto.FLOAT and node.input[0] not in self._other_floats
        if is_op(node, "Reshape"):
            return self._seen(node.input[0]) == self._seen(node.output[0]) != ()
        return is_op(node, "Identity", "Concat") and len(node.input) == 1

    def _scaling(self, node: NodeProto) -> Step | None:
        for slot in (0, 1) if is_op(node, "Mul") else (0,) if is_op(node, "Div") else ():
            if (factor := self._sizes.scalar(node.input[1 - slot])) and 0 < factor < math.inf:
                return Step(node, slot, factor if is_op(node, "Mul") else 1 / factor)
        return None

    def _scores(self, name: str, depth: int = 8) -> tuple[NodeProto, list[Step]] | None:
        """The product Q K', and the steps that lead from it to `name`."""
        if not depth or (node := self._sizes.producers.get(name)) is None:
            return None
        if is_op(node, "MatMul"):
            return node, []
        if step := Step(node, 0, 1.0) if self._is_copy(node) else self._scaling(node):
            candidates = [step]
        elif is_op(node, "Where"):
            fills = {slot: self._sizes.scalar(node.input[3 - slot]) for slot in (1, 2)}
            candidates = [Step(node, slot) for slot, fill in fills.items() if fill and fill <= ABSORBING]
        else:
            candidates = [Step(node, 0), Step(node, 1)] if is_op(node, "Add") else []
        for step in candidates:
            source = node.input[step.slot]
            if self._seen(source) == self._seen(name) and (found := self._scores(source, depth - 1)):
                return found[0], [*found[1], step]
        return None

    def _weights(self, softmax: NodeProto) -> tuple[NodeProto, list[NodeProto]] | None:
        """The product with V, and the nodes on the way to it."""
        name, between = softmax.output[0], list[NodeProto]()
        while node := self._reader(name, "MatMul", "Where", "Cast", "Identity"):
            if is_op(node, "MatMul"):
                return (node, between) if node.input[0] == name != node.input[1] else None
            if is_op(node, "Where"):
                test = self._producer(node.input[0], "IsNaN")
                if not test or not test.input[0] == node.input[2] == name or self._sizes.scalar(node.input[1]) != 0:
                    return None
                between.append(test)
            elif not self._is_copy(node):
                return None
            between.append(node)
            name = node.output[0]
        return None

    def _finite(self, steps: list[Step]) -> bool:
        """Whether the mask is known to hold no -inf."""
        if len(steps) != 1 or not is_op(steps[0].node, "Add"):
            return not steps
        choice = self._producer(steps[0].node.input[1 - steps[0].slot], "Where")
        values = [self._sizes.scalar(name) for name in choice.input[1:]] if choice else [None]
        return all(value is not None and math.isfinite(value) for value in values)

    def _source(self, name: str, perm: Perm, scaled: bool = True) -> tuple[Operand, float]:
        """What `name` was before it was transposed and scaled, and the scale."""
        scale = 1.0
        while node := self._sizes.producers.get(name):
            if is_op(node, "Transpose"):
                order = attribute(node, "perm", KEPT[::-1])
                name, perm = node.input[0], tuple(order[axis] for axis in perm)
            elif source := self._swapped_as_matrices(node):
                name, perm = source, tuple(LAST_SWAPPED[axis] for axis in perm)
            elif self._is_copy(node):
                name = node.input[0]
            elif scaled and (step := self._scaling(node)) and step.factor:
                if self._seen(node.input[step.slot]) != self._seen(name):
                    break
                name, scale = node.input[step.slot], scale * step.factor
            else:
                break
        return Operand(name, perm), scale

    def _swapped_as_matrices(self, node: NodeProto) -> str | None:
        """torch.export's form of K': (B, H, T, D) -> (B H, T, D) -> (B H, D, T) -> (B, H, D, T)."""
        swap = self._producer(node.input[0], "Transpose") if is_op(node, "Reshape") else None
        if not swap or attribute(swap, "perm") != [0, 2, 1] or not (flat := self._producer(swap.input[0], "Reshape")):
            return None
        before, middle, after = (self._seen(name) for name in (flat.input[0], flat.output[0], node.output[0]))
        fits = len(before) == 4 and middle[1:] == before[2:] and after == tuple(before[n] for n in LAST_SWAPPED)
        return flat.input[0] if fits else None

    def _unrepeated(self, key: Operand, value: Operand) -> tuple[Operand, Operand, int] | None:
        """The key and value before each head was repeated for a group of queries, and the number of those heads."""
        found = []
        for operand in (key, value):
            merge = self._producer(operand.name, "Reshape")
            repeat = merge and self._producer(merge.input[0], "Expand")
            if operand.perm != KEPT or not repeat or not (spread := self._producer(repeat.input[0], "Unsqueeze")):
                return None
            few, wide, many = (self._seen(name) for name in (spread.input[0], repeat.output[0], operand.name))
            if self._sizes.scalar(spread.input[1]) not in (2, -3) or len(few) != 4 or wide[:2] + wide[3:] != few:
                return None
            if many != (few[0], few[1] * wide[2], *few[2:]):
                return None
            source, _ = self._source(spread.input[0], KEPT, scaled=False)
            found.append((source, self._sizes.size(source.name, source.axis(1))))
        (key, heads), (value, others) = found
        return (key, value, heads) if heads and heads == others else None

    def _caches(self, query: Operand, key: Operand, value: Operand, masks: list[str]) -> tuple[Cache, Cache] | None:
        caches, length = [], self._seen(query.name)[query.axis(2)]
        for operand in (key, value):
            join = self._producer(operand.name, "Concat")
            if operand.perm != KEPT or not join or len(join.input) != 2 or attribute(join, "axis") not in (2, -2):
                return None
            past = join.input[0]
            while (copy := self._sizes.producers.get(past)) and self._is_copy(copy):
                past = copy.input[0]
            if past in self._sizes.producers or past not in self._fed or self._seen(join.input[1])[2] != length:
                return None
            caches.append(Cache(past, self._source(join.input[1], KEPT, scaled=False)[0], operand.name))
        # The fused node writes the presents, so nothing that it reads may come from them, and no other may write them.
        presents, needed = {key.name, value.name}, [query.name, *masks, *(cache.new.name for cache in caches)]
        if len(presents - self._presents) < 2 or self._following(presents).intersection(needed):
            return None
        self._presents |= presents
        return caches[0], caches[1]

    def _merged(self, context: str) -> str | None:
        if (copy := self._reader(context, "Reshape")) and self._is_copy(copy):
            context = copy.output[0]
        swap = self._reader(context, "Transpose")
        return swap.output[0] if swap and tuple(attribute(swap, "perm", ())) == HEADS_SWAPPED else None


def _other_floats(network: Network) -> set[str]:
    """The tensors that may hold floats other than float32, which the fused operator lacks on the CPU."""
    found = {name for name, x in network.constants.items() if x.dtype.kind not in "biu" and x.dtype != "float32"}
    found |= {value.name for value in network.shell.graph.input if value.type.tensor_type.elem_type in OTHER_FLOATS}
    for node in network.nodes:
        if attribute(node, "to") in OTHER_FLOATS if is_op(node, "Cast") else found.intersection(reads(node)):
            found.update(() if is_op(node, *UNTYPED_OPS) else node.output)
    return found
