"""The blocks of a transformer, and the tensors between which its tokens can be merged."""

from __future__ import annotations

from dataclasses import dataclass

from graphpress.network.attention import Core, Operand, find_cores
from graphpress.network.network import Network, is_op
from graphpress.network.tensor_info import TensorInfo


@dataclass(frozen=True)
class Block:
    key: Operand
    weights: str  # of its attention, (B, H, S, T)
    stream: str  # (B, S, C): the first tensor after the attention through which alone the tokens pass on


@dataclass(frozen=True)
class Stack:
    """By tensors' names, which pruning and rounding keep."""

    tokens: int
    blocks: list[Block]
    reshapes: dict[str, tuple[int, int]]  # by the result of a Reshape that may state the count: its axis, and the rank
    special: int = 1  # tokens at the start that keep their places, as a class token must


def find_stack(network: Network, tensor_info: TensorInfo) -> Stack | None:
    """None unless there are several blocks, whose attention is over the same tokens and has no mask or bias."""
    cores, shapes = find_cores(network, tensor_info), tensor_info.shapes
    counts = {size for core in cores for size in shapes[core.weights][2:]}
    if len(cores) < 2 or len(counts) > 1 or any(core.steps or core.groups > 1 for core in cores):
        return None
    (tokens,) = counts
    streams = [_stream_after(network, tensor_info, core, tokens) for core in cores[:-1]]
    if not all(streams) or len(set(streams)) < len(streams):
        return None
    blocks = [Block(core.key, core.weights, stream) for core, stream in zip(cores, [*streams, ""], strict=True)]
    return Stack(tokens, blocks, _reshapes_after(network, tensor_info, streams[0], tokens))


def _stream_after(network: Network, tensor_info: TensorInfo, core: Core, tokens: int) -> str:
    readers, shapes, live, is_past = network.readers(), tensor_info.shapes, set[str](), False
    for position, node in enumerate(network.nodes):
        live.update(name for name in node.output if name not in tensor_info.static and len(shapes.get(name, ())) > 1)
        live = {name for name in live if any(reader > position or reader < 0 for reader in readers[name])}
        is_past = is_past or core.context in node.output
        if is_past and len(live) == 1 and len(shape := shapes[min(live)]) == 3 and shape[1] == tokens:
            return min(live)
    return ""


def _reshapes_after(network: Network, tensor_info: TensorInfo, start: str, tokens: int) -> dict[str, tuple[int, int]]:
    found, following = {}, {start}
    for node in network.nodes:
        if following.isdisjoint(node.input) or is_op(node, "Shape"):
            continue
        following.update(node.output)
        if is_op(node, "Reshape") and tokens in (shape := tensor_info.shapes[node.output[0]]):
            # The tokens of a transposed key stay on the axis on which they came, counted from the end.
            before = tensor_info.shapes[node.input[0]]
            axis = len(shape) - 1 if before[-1] == shape[-1] == tokens != before[-2] else shape.index(tokens)
            if tensor_info.values[node.input[1]][axis] == tokens:
                found[node.output[0]] = axis, len(shape)
    return found
