"""Fewer tokens: after the attention of each block, some are merged into others."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from graphpress.errors import InputError
from graphpress.measure.padding import is_close
from graphpress.measure.runtime import as_bad_input, open_session
from graphpress.network.layers import Skipped
from graphpress.network.network import Network
from graphpress.techniques.evidence import Evidence
from graphpress.techniques.interface import Cut, Site, WorkTechnique
from graphpress.techniques.tokens.merging import merged, shuffled
from graphpress.techniques.tokens.stack import Stack, find_stack
from graphpress.util.arrays import Array

SITE = "tokens"
SHARES = (0.88, 0.78, 0.7, 0.64, 0.58, 0.53, 0.47, 0.4)  # of the tokens, as a mean over the blocks
LEAST_SHARE = 0.1  # that the last blocks keep
STEEPNESSES = np.r_[0, np.geomspace(0.01, 1000, 2000)]
LEAST_TOKENS = 8  # of a model; with fewer, merging costs more than it saves
POWERS = (1.5, 3.5)  # the loss grows as some power between these of the tokens that go per token that stays
TINY = 1e-30  # keeps logarithms finite
SPECIAL = (1, 2)  # a class token, and one for distillation


@dataclass(frozen=True)
class KeepTokens(Cut):
    technique: ClassVar[str] = "tokens"
    refitted: ClassVar[bool] = False  # a merged token has no output of the original to be fitted to
    counts: tuple[int, ...]  # after the attention of each block but the last


def keep_tokens(stack: Stack, counts: Sequence[int]) -> KeepTokens:
    keep = (stack.tokens + sum(counts)) / (stack.tokens * len(stack.blocks))
    return KeepTokens(f"tokens{'-'.join(map(str, counts))}" if keep < 1 else "tokens100%", keep, tuple(counts))


def schedule(stack: Stack, share: float) -> KeepTokens:
    """Counts whose mean is about this share. They fall as a bell curve does, since early merges cost the most."""
    least = max(LEAST_SHARE * stack.tokens, stack.special + 1)
    depths = np.arange(1, len(stack.blocks)) / len(stack.blocks)
    counts = np.rint(np.maximum(stack.tokens * np.exp(-STEEPNESSES[:, None] * depths**2), least)).astype(int)
    misses = np.abs(stack.tokens + counts.sum(1) - share * stack.tokens * len(stack.blocks))
    return keep_tokens(stack, counts[misses.argmin()].tolist())


class Tokens(WorkTechnique[KeepTokens]):
    pattern = re.compile(r"tokens(?:(\d{1,3})%|(\d{1,6}(?:-\d{1,6}){0,255}))")
    example = "tokens60%"
    site_kind = "token count"

    @cached_property
    def _found(self) -> Stack | None:
        """Only where images go in: merging finds little that is alike among the words of a text."""
        if self.model.spill or not any(x.ndim > 3 and x.dtype.kind in "fu" for x in self.model.feed.values()):
            return None
        return find_stack(self.model.network, self.model.tensor_info)

    @cached_property
    def _checked(self) -> tuple[Stack, str]:
        """With the reason why its tokens cannot be merged, if they cannot."""
        stack, network = self._found, self.model.network
        assert stack
        if not self.model.tensor_info.fixed_size:
            return stack, "their number goes with the size of the input, which is free"
        if stack.tokens < LEAST_TOKENS:
            return stack, f"there are only {stack.tokens}"
        wanted = self.model.session.run(None, self.model.feed)
        for special in SPECIAL:
            stack = replace(stack, special=special)
            if (found := self._outputs(shuffled(network, stack))) and all(map(is_close, wanted, found)):
                found = self._outputs(merged(network, stack, schedule(stack, min(SHARES)).counts))
                runs = [x.shape for x in found] == [x.shape for x in wanted]
                return stack, "" if runs else "later nodes take only the full number"
        return stack, "an output depends on each token, or on their order"

    @property
    def stack(self) -> Stack:
        return self._checked[0]

    def _outputs(self, network: Network) -> list[Array]:
        """Empty if the network does not run, or gives anything but numbers."""
        with suppress(InputError), as_bad_input("", ""):
            outputs = open_session(network.to_model().SerializeToString(), lean=True).run(None, self.model.feed)
            if all(isinstance(x, np.ndarray) and x.dtype.kind in "iuf" for x in outputs):
                return list(outputs)
        return []

    @cached_property
    def sites(self) -> dict[str, Site]:
        if not self._found:
            return {}
        (stack, frozen), nodes = self._checked, self.model.network.nodes
        start = next(position for position, node in enumerate(nodes) if stack.blocks[0].key.name in node.output)
        # The merging nodes are the cost of the layers that make the first keys, and of those after them.
        first = max(index for index, layer in enumerate(self.model.layers) if layer.positions[0] <= start or not index)
        multiplied = tuple(range(first, len(self.model.layers)))
        return {SITE: Site(SITE, {}, {}, frozen, (len(stack.blocks), stack.tokens), multiplied)}

    def parse(self, site: Site, name: re.Match[str]) -> KeepTokens:
        stack = self.stack
        cut = self.keeping(site, int(name[1]) / 100) if name[1] else keep_tokens(stack, [*map(int, name[2].split("-"))])
        counts = [stack.tokens, *cut.counts]
        if len(counts) != len(stack.blocks) or counts != sorted(counts, reverse=True) or counts[-1] <= stack.special:
            raise InputError(
                f"{site.id!r} cannot take {name[0]}. Give {len(stack.blocks) - 1} counts that never rise, from "
                f"{stack.tokens} down to {stack.special + 1}, or a share, as in {self.example}."
            )
        if site.frozen and cut.keep < 1:
            raise InputError(f"The tokens cannot be merged: {site.frozen}. Leave them at tokens100%.")
        return cut

    def changes(self, site: Site, evidence: Evidence) -> list[KeepTokens]:
        return list(dict.fromkeys(self.keeping(site, share) for share in (1, *SHARES)))

    def keeping(self, site: Site, share: float) -> KeepTokens:
        return schedule(self.stack, share)

    def to_probe(self, errors: Mapping[KeepTokens, float]) -> list[KeepTokens]:
        return [cut for cut in errors if cut.keep < 1][::2]

    def losses(self, errors: Mapping[KeepTokens, float], probed: Mapping[KeepTokens, float]) -> dict[KeepTokens, float]:
        """One power law for all, as a single sample whose answer flips can outweigh the rest of a probe."""
        ratios, logs = np.log([1 / cut.keep - 1 for cut in probed]), np.log([loss + TINY for loss in probed.values()])
        power = float(np.clip(np.polyfit(ratios, logs, 1)[0], *POWERS)) if len(probed) > 1 else 1.0
        level = math.exp(np.mean(logs - power * ratios))
        return {cut: level * (1 / cut.keep - 1) ** power for cut in errors}

    def apply(self, network: Network, cuts: Sequence[KeepTokens]) -> tuple[Network, dict[int, Array]]:
        (cut,) = cuts
        return merged(network, self.stack, cut.counts), {}

    def skipped(self) -> list[Skipped]:
        return [Skipped(site.id, 0, f"not merged: {site.frozen}") for site in self.sites.values() if site.frozen]
