"""The nodes that merge tokens, after ToMe (Bolya et al., 2023), but with attention deciding which tokens go.

A token's cost is the distance of its key to the nearest key of a token that gets more attention, times the root of the
attention that it gets itself. Each of the cheapest is averaged into the nearest token that stays. A token's size is the
number of the original's that it stands for, and later attention counts it so many times.

Shapes are in B samples, N tokens, M that stay, R that go, C channels and D channels a head.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from graphpress.network.network import Network, copy_node
from graphpress.network.writer import Writer
from graphpress.techniques.tokens.stack import Block, Stack

FAR = 100.0  # beyond any difference of two cosines, or of two costs
MATRIX_SWAPPED = (0, 2, 1)


def merged(network: Network, stack: Stack, counts: Sequence[int]) -> Network:
    """With `counts[n]` tokens after the attention of block n. A block whose attention is gone merges none."""
    made = {name for node in network.nodes for name in node.output}
    merges = {
        block.stream: (block, count)
        for block, count in zip(stack.blocks, counts, strict=False)
        if made.issuperset((block.stream, block.weights, block.key.name))
    }
    merging = _Merging(Writer(network.names()), stack)
    for original in network.nodes:
        node = merging.adapted(original)
        block, count = merges.get(node.output[0], (None, stack.tokens))
        if block and count < merging.tokens:
            node.output[0] = merging.writer.fresh()
            merging.writer.add(node)
            merging.merge(block, node.output[0], count)
        else:
            merging.writer.add(node)
    return Network(merging.writer.nodes, network.constants | merging.writer.constants, network.shell)


class _Merging:
    def __init__(self, writer: Writer, stack: Stack) -> None:
        self.writer, self._stack, self._weights = writer, stack, {block.weights for block in stack.blocks}
        self.tokens, self._sizes = stack.tokens, ""  # (B, N, 1), once any are merged

    def adapted(self, original: NodeProto) -> NodeProto:
        """A copy that takes the tokens as they now are."""
        node, op = copy_node(original), self.writer.op
        if self._sizes and node.output[0] in self._weights:
            bias = op("Reshape", op("Log", self._sizes), self._ints(-1, 1, 1, self.tokens))
            node.input[0] = op("Add", node.input[0], bias)
        elif self._sizes and node.output[0] in self._stack.reshapes:
            axis, rank = self._stack.reshapes[node.output[0]]
            is_count = self.writer.shared(np.arange(rank) == axis)
            node.input[1] = op("Where", is_count, self._ints(self.tokens), node.input[1])
        return node

    def merge(self, block: Block, x: str, count: int) -> None:
        """From x (B, N, C) to the block's stream (B, M, C)."""
        op, last = self.writer.op, self._ints(2)
        keys = self._keys(block)
        attention = self._attention(block)
        sizes = self._sizes or op("Expand", self._float(1), op("Shape", attention))
        order = op("Unsqueeze", self._order(keys, attention), last)
        staying, going = (op("Slice", order, *map(self._ints, (*x, 1))) for x in ((0, count), (count, self.tokens)))

        def parted(tensor: str) -> list[str]:
            return [op("GatherND", tensor, places, batch_dims=1) for places in (staying, going)]

        (keys_staying, keys_going), (sizes_staying, sizes_going), (x_staying, x_going) = map(parted, (keys, sizes, x))
        cosines = op("MatMul", keys_going, self._swapped(keys_staying))  # (B, R, M)
        nearest = op("Hardmax", op("Sub", cosines, self._special(count)))
        joining = self._swapped(op("Mul", nearest, sizes_going))  # (B, M, R)
        self._sizes, self.tokens = op("Add", sizes_staying, op("ReduceSum", joining, last)), count
        own = op("Mul", x_staying, op("Div", sizes_staying, self._sizes))
        op("Add", own, op("MatMul", op("Div", joining, self._sizes), x_going), output=block.stream)

    def _keys(self, block: Block) -> str:
        """(B, N, D): their mean over the heads, at length 1."""
        op, perm = self.writer.op, block.key.perm
        mean = op("Transpose", op("ReduceMean", block.key.name, self._ints(perm[1])), perm=perm)
        return op("LpNormalization", op("Squeeze", mean, self._ints(1)))

    def _attention(self, block: Block) -> str:
        """(B, N, 1): what each token gets, as a mean over heads and queries. A product is quicker than ReduceMean."""
        op = self.writer.op
        by_head = op("MatMul", op("Expand", self._float(1 / self.tokens), self._ints(1, self.tokens)), block.weights)
        return self._swapped(op("ReduceMean", by_head, self._ints(1), keepdims=0))

    def _order(self, keys: str, attention: str) -> str:
        """(B, N): the special tokens, then the others from the costliest down."""
        op, last = self.writer.op, self._ints(2)
        cosines = op("MatMul", keys, self._swapped(keys))
        among_stronger = op("Where", op("Greater", self._swapped(attention), attention), cosines, self._float(-9))
        distances = op("Sub", self._float(1), op("ReduceMax", among_stronger, last))
        costs = op("Squeeze", op("Mul", distances, op("Sqrt", attention)), last)
        order = op("TopK", op("Add", costs, self._special(self.tokens)), self._ints(self.tokens))
        self.writer.nodes[-1].output.insert(0, self.writer.fresh())  # the sorted costs come first
        return order

    def _special(self, count: int) -> str:
        """(count,): falling multiples of FAR for the special tokens, and then zeros."""
        special = self._stack.special
        marks = self.writer.shared(FAR * np.arange(special, 0, -1, dtype=np.float32))
        return self.writer.op("Pad", marks, self._ints(0, count - special))

    def _swapped(self, name: str) -> str:
        return self.writer.op("Transpose", name, perm=MATRIX_SWAPPED)

    def _ints(self, *values: int) -> str:
        return self.writer.shared(np.array(values, np.int64))

    def _float(self, value: float) -> str:
        return self.writer.shared(np.float32(value))


def shuffled(network: Network, stack: Stack) -> Network:
    """With the tokens that may be merged in another order, from the first place at which they may be."""
    writer, stream = Writer(network.names()), stack.blocks[0].stream
    order = np.r_[: stack.special, stack.special + np.random.default_rng(0).permutation(stack.tokens - stack.special)]
    for node in map(copy_node, network.nodes):
        writer.add(node)
        if node.output[0] == stream:
            node.output[0] = writer.fresh()
            writer.op("Gather", node.output[0], writer.constant(order), axis=1, output=stream)
    return Network(writer.nodes, network.constants | writer.constants, network.shell)
