"""What a dtype or a sparsity means at each node.

A choice is an array with the index of an option for each node, or NONE where the node has no such option.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphpress.graph.graph import WIDTH, Graph, Node
from graphpress.graph.setting_name import Compute, PrecisionName, read_precision, split_setting
from graphpress.tuner.bad_call import BadCall, quoted
from graphpress.util.arrays import Array

NONE = -1
MAX_LISTED = 24
SPARSITIES = {"NONE": 0, "LOW": 25, "MEDIUM": 50, "HIGH": 75}  # per cent of the channels removed
INT8_COMPUTES: tuple[Compute, ...] = ("static", "dynamic")
AMOUNT = re.compile(r"(\d{1,9}\.?\d*|\.\d+)\s*(%?)")


class Menu:
    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._options = [{option.name: n for n, option in enumerate(node.options)} for node in graph.nodes]
        self._known = {option.name.lower() for node in graph.nodes if node.op != WIDTH for option in node.options}
        self._is_width = np.array([node.op == WIDTH for node in graph.nodes])
        self._width_names = {option.name for node in graph.nodes if node.op == WIDTH for option in node.options}
        self._dtypes: dict[str, Array] = {}
        settings = [option.name for node in graph.nodes if node.op != WIDTH for option in node.options]
        names = Counter(name for name in settings if not split_setting(name)[0])
        self.precisions = [name for name, _ in names.most_common()]  # the options without an approximation
        self.common = set(self.precisions[:MAX_LISTED])
        self.listed = list(dict.fromkeys(_spoken(name) for name in names if name in self.common))
        self._by_percent = np.full((100, len(graph.nodes)), NONE)
        for index in np.flatnonzero(self._is_width & ~np.array([node.multiplies for node in graph.nodes])):
            removed = 100 - 100 * np.array([option.keep for option in graph.nodes[index].options])
            self._by_percent[:, index] = np.abs(removed - np.arange(100)[:, None]).argmin(1)

    def dtype(self, word: str) -> Array:
        if word not in self._dtypes:
            if word.lower() not in self._known and _int8_bits(word) is None:
                raise BadCall("unknown_setting", f"{quoted(word)} is no dtype. Choose from {', '.join(self.listed)}.")
            pairs = zip(self._nodes, self._options, strict=True)
            self._dtypes[word] = np.array([NONE if node.op == WIDTH else _option(node, x, word) for node, x in pairs])
        return self._dtypes[word]

    def sparsity(self, word: str) -> Array:
        """The option of this name, or else the one that is nearest to a whole per cent."""
        if word in self._width_names:
            return np.where(self._is_width, [options.get(word, NONE) for options in self._options], NONE)
        if word.upper() in SPARSITIES:
            return self.percent(SPARSITIES[word.upper()])
        if match := AMOUNT.fullmatch(word):
            amount = float(match[1])
            if (percent := round(amount if match[2] or amount > 1 else 100 * amount)) < 100:
                return self.percent(percent)
        raise BadCall("unknown_setting", f"{quoted(word)} is no sparsity. Give LOW, MEDIUM, HIGH, or from 0% to 99%.")

    def percent(self, removed: int) -> Array:
        choice: Array = self._by_percent[removed]
        return choice


def applied(plan: Array, choice: Array, nodes: Sequence[int]) -> Array:
    """A copy of the plan in which those of the nodes that have the choice take it."""
    edited, chosen = plan.copy(), np.array(nodes, np.int64)
    edited[chosen] = np.where(choice[chosen] == NONE, plan[chosen], choice[chosen])
    return edited


def _int8_bits(word: str) -> float | None:
    """4 for INT4, w4a8 and w4d8, in any case."""
    text = word.lower()
    name = read_precision(f"w{text.removeprefix('int')}a8" if text.startswith("int") else text)
    return name.bits if name and name.compute in INT8_COMPUTES and not name.group else None


def _spoken(name: str) -> str:
    precision, bits = read_precision(name), _int8_bits(name)
    if precision and bits is not None:
        return f"INT{bits}"
    return name.upper() if precision and not precision.quantized else name


def _option(node: Node, options: dict[str, int], word: str) -> int:
    """INT4 is the quicker of w4a8 and w4d8, or w4 in a layer that has no int8 kernel."""
    named = [options[word]] if word in options else [n for name, n in options.items() if name.lower() == word.lower()]
    bits = _int8_bits(word)
    if named or bits is None:
        return named[0] if named else NONE
    stored = str(PrecisionName(bits))
    in_int8 = [str(PrecisionName(bits, compute)) for compute in INT8_COMPUTES]
    kernels = [options[name] for name in in_int8 if name in options]
    return min(kernels, key=lambda n: node.options[n].costs.get("latency_ms", 0), default=options.get(stored, NONE))
