"""A network of some structure whose weights are not fitted: good for weighing and timing, and made in a moment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphpress.measure.macs import macs_by_layer
from graphpress.network.network import Network
from graphpress.profiling.latency import LatencyProfiler
from graphpress.quantization.activations import ActivationScale
from graphpress.quantization.formats.interface import Precision
from graphpress.quantization.rewriter import Precisions
from graphpress.quantization.stored import Storage
from graphpress.quantization.weights import blank_weights
from graphpress.techniques.approximation import Approximation
from graphpress.techniques.editor import Editor
from graphpress.workload.workload import Workload


class Mockup:
    """Precisions and results are by the original's layers, however many parts a layer has here."""

    def __init__(
        self, work: Workload, known: Mapping[str, ActivationScale], network: Network, changes: dict[int, Approximation]
    ) -> None:
        editor = Editor(network, work.model.layers, work.model.tensor_info)
        for index, approximation in changes.items():
            weights = [np.full(shape, 1e-3, np.float32) for shape in editor.shapes(index, approximation)]
            editor.install(index, weights, None, approximation)
        done = editor.finish()
        quantized = {layer.weight: blank_weights(layer, done.network.constants[layer.weight]) for layer in done.layers}
        scales = {name: known.get(name, ActivationScale(0.1, 128)) for name in done.flow.int8_tensors(done.network)}
        self._work, self._origins, self.rewriter = work, done.origins, done.rewriter(quantized, scales)

    def _spread(self, precisions: Precisions) -> dict[int, Precision]:
        return {part: precisions[origin] for part, origin in enumerate(self._origins) if origin in precisions}

    def _summed(self, by_part: Mapping[int | None, float]) -> dict[int, float]:
        sums: dict[int, float] = dict.fromkeys(self._origins, 0)
        for part, origin in enumerate(self._origins):
            sums[origin] += by_part[part]
        return sums

    def layer_bytes(self, precisions: Precisions) -> dict[int, float]:
        return self._summed(self.rewriter.draft(self._spread(precisions)).layer_bytes)

    def layer_macs(self) -> dict[int, float]:
        return self._summed(defaultdict(float, macs_by_layer(self.rewriter.draft({}), self._work.model.feed)))

    def layer_ms(self, precisions: Precisions, seconds: float) -> dict[int, float]:
        profiler = LatencyProfiler(self.rewriter, self._work.stopwatch, seconds)
        return self._summed(profiler.layer_ms(self._spread(precisions)))

    def latency_ms(self, precisions: Precisions, seconds: float) -> float:
        draft = replace(self.rewriter.with_stand_ins(), storage=Storage(no_pack=True)).draft(self._spread(precisions))
        return self._work.stopwatch.latency_ms(draft.network.to_model().SerializeToString(), seconds)
