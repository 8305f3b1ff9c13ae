"""A network of some structure whose weights are not fitted: good for weighing and timing, and made in a moment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from graphpress.measure.latency import time_layers
from graphpress.network.network import Network
from graphpress.pipeline.workload import Workload
from graphpress.techniques.approximation import Approximation
from graphpress.techniques.build import Settings
from graphpress.techniques.grids import Grid
from graphpress.techniques.restructure import Restructuring
from graphpress.techniques.settings import Setting
from graphpress.techniques.variants import blank_variants


class Mockup:
    """Settings and results are by the original's layers, however many parts a layer has here."""

    def __init__(
        self, work: Workload, known: Mapping[str, Grid], network: Network, approximations: Mapping[int, Approximation]
    ) -> None:
        editing = Restructuring(network, work.layers, work.facts)
        for index, approximation in approximations.items():
            weights = [np.full(shape, 1e-3, np.float32) for shape in approximation.shapes(editing.site(index))]
            editing.install(index, weights, None, approximation)
        done = editing.finish()
        variants = {layer.weight: blank_variants(layer, done.network.constants[layer.weight]) for layer in done.layers}
        grids = {name: known.get(name, Grid(0.1, 128)) for name in done.flow.gridded(done.network)}
        self._work, self._origins, self.builder = work, done.origins, done.builder(variants, grids)

    def _spread(self, settings: Settings) -> dict[int, Setting]:
        return {part: settings[origin].precision for part, origin in enumerate(self._origins) if origin in settings}

    def layer_bytes(self, settings: Settings) -> Counter[int]:
        parts, sums = self.builder.draft(self._spread(settings)).layer_bytes, Counter[int]()
        for part, origin in enumerate(self._origins):
            sums[origin] += parts[part]
        return sums

    def layer_ms(self, settings: Settings, seconds: float) -> dict[int, float]:
        parts = time_layers(self.builder, self._spread(settings), self._work.stopwatch, seconds)
        sums = dict.fromkeys(self._origins, 0.0)
        for part, origin in enumerate(self._origins):
            sums[origin] += parts[part]
        return sums
