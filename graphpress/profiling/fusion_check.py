"""Whether a run should fuse attention: tried once, on one built model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphpress.errors import InputError
from graphpress.measure.runtime import PLAIN, Runtime, Session, as_bad_input
from graphpress.network.fuse_attention import FUSED_OP, fuse_attention
from graphpress.network.network import Names, Network, copy_node
from graphpress.network.tensor_info import TensorInfo
from graphpress.profiling.latency import TIMED, timed_plan
from graphpress.quantization.rewriter import Rewriter
from graphpress.util.arrays import Feed
from graphpress.workload.workload import Workload

TOLERANCE = 1e-3  # of a tensor's largest value
MIN_GAIN = 0.97  # clear of a timing's noise


@dataclass(frozen=True)
class Fusing:
    cores: int  # that matched
    same: bool = False  # whether they give the same results
    ratio: float | None = None  # of the fused model's latency to the plain one's; if they do, and it was asked for


def should_fuse(work: Workload, rewriter: Rewriter) -> bool:
    """A decoder gains, the more so the longer its cache. An encoder seldom does, and has to show it."""
    if work.model.generates:  # fused nodes would reach past the tensors at which its graph is cut
        return False
    watch, phases = work.stopwatch, {} if work.model.trimmable else work.stopwatches.phases
    network = rewriter.draft(timed_plan(work.model.layers, TIMED[1])).network
    feeds = [x.feed for x in phases.values()] or [work.model.feed]
    timed = partial(watch.latency_ms, seconds=1.5)
    found = try_fusing(network, work.model.tensor_info, feeds, None if phases else timed, watch.runtime)
    return found.same and (found.ratio is None or found.ratio < MIN_GAIN)


def try_fusing(
    network: Network,
    tensor_info: TensorInfo,
    feeds: Sequence[Feed],
    latency_ms: Callable[[bytes], float] | None,
    runtime: Runtime = PLAIN,
) -> Fusing:
    """For a language model, `feeds` hold a prompt and a step of decoding. Each is tried as a doubled batch too."""
    fused = fuse_attention(network, tensor_info)
    if fused is network:
        return Fusing(0)
    cores = sum(x.op_type == FUSED_OP for x in fused.nodes) - sum(x.op_type == FUSED_OP for x in network.nodes)
    plain, model = network.to_model().SerializeToString(), fused.to_model().SerializeToString()
    feeds = [*feeds, *_doubled(runtime.open(plain), feeds)]
    try:
        with as_bad_input("", ""):
            _run_all(runtime.open(model), feeds)
            same = _pairs_agree(runtime.open(_side_by_side(network, fused)), feeds)
    except InputError:
        same = False
    return Fusing(cores, same, latency_ms(model) / latency_ms(plain) if same and latency_ms else None)


def _run_all(session: Session, feeds: Sequence[Feed]) -> None:
    for feed in feeds:
        session.run(None, feed)


def _doubled(session: Session, feeds: Sequence[Feed]) -> list[Feed]:
    """A batch of one hides mistakes in shapes. There are none to give if the model takes no other batch."""
    pairs = [{name: np.concatenate([x, x]) if x.ndim else x for name, x in feed.items()} for feed in feeds]
    try:
        with as_bad_input("", ""):
            _run_all(session, pairs)
    except InputError:
        return []
    return pairs


def _side_by_side(network: Network, fused: Network) -> bytes:
    """The plain model with the new nodes beside it. Its outputs are pairs: a replaced tensor, and its replacement.

    The models' answers would be a blunt test, as int8 layers turn a difference in the last bit into a whole level.
    """
    kept, old = set(map(id, network.nodes)), network.names()
    names = Names(old | fused.names())
    nodes = [copy_node(node) for node in fused.nodes if id(node) not in kept]
    renamed = {name: names.fresh() for node in nodes for name in node.output if name in old}
    for node in nodes:
        node.output[:] = [renamed.get(name, name) for name in node.output]
    both = Network(network.nodes + nodes, fused.constants, fused.shell)
    return bytes(both.to_model(outputs=[name for pair in renamed.items() for name in pair]).SerializeToString())


def _pairs_agree(session: Session, feeds: Sequence[Feed]) -> bool:
    return all(
        a.shape == b.shape and np.allclose(a, b, 0, TOLERANCE * np.abs(np.nan_to_num(a)).max(initial=0), equal_nan=True)
        for results in (session.run(None, feed) for feed in feeds)
        for a, b in zip(results[::2], results[1::2], strict=True)
    )
