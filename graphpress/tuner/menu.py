"""What a dtype or a sparsity means at each node.

A choice is an array with the index of an option for each node, or NONE where the node has no such option.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphpress.graph.graph import WIDTH, Graph, Node
from graphpress.tuner.bad_call import BadCall, quoted
from graphpress.util.arrays import Array

NONE = -1
MAX_LISTED = 24
SPARSITIES = {"NONE": 0, "LOW": 25, "MEDIUM": 50, "HIGH": 75}  # per cent of the channels removed
INT8_COMPUTE = re.compile(r"int(\d)|w(\d)[ad]8", re.IGNORECASE)
AMOUNT = re.compile(r"(\d{1,9}\.?\d*|\.\d+)\s*(%?)")


class Menu:
    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._options = [{option.name: n for n, option in enumerate(node.options)} for node in graph.nodes]
        self._known = {option.name.lower() for node in graph.nodes if node.op != WIDTH for option in node.options}
        self._is_width = np.array([node.op == WIDTH for node in graph.nodes])
        self._width_names = {option.name for node in graph.nodes if node.op == WIDTH for option in node.options}
        self._dtypes: dict[str, Array] = {}
        names = Counter(o.name for node in graph.nodes if node.op != WIDTH for o in node.options if "+" not in o.name)
        self.precisions = [name for name, _ in names.most_common()]  # the options without an approximation
        self.common = set(self.precisions[:MAX_LISTED])
        self.listed = list(dict.fromkeys(_spoken(name) for name in names if name in self.common))
        self._by_percent = np.full((100, len(graph.nodes)), NONE)
        for index in np.flatnonzero(self._is_width):
            removed = 100 - 100 * np.array([option.keep for option in graph.nodes[index].options])
            self._by_percent[:, index] = np.abs(removed - np.arange(100)[:, None]).argmin(1)

    def dtype(self, word: str) -> Array:
        if word not in self._dtypes:
            if word.lower() not in self._known and not INT8_COMPUTE.fullmatch(word):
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


def _spoken(name: str) -> str:
    match = INT8_COMPUTE.fullmatch(name)
    return f"INT{match[2]}" if match and match[2] else name.upper() if name in ("fp32", "fp16") else name


def _option(node: Node, options: dict[str, int], word: str) -> int:
    """INT4 is the quicker of w4a8 and w4d8, or w4 in a layer that has no int8 kernel."""
    named = [options[word]] if word in options else [n for name, n in options.items() if name.lower() == word.lower()]
    if named or not (match := INT8_COMPUTE.fullmatch(word)):
        return named[0] if named else NONE
    stored = f"w{match[1] or match[2]}"
    kernels = [options[name] for name in (f"{stored}a8", f"{stored}d8") if name in options]
    return min(kernels, key=lambda n: node.options[n].costs.get("latency_ms", 0), default=options.get(stored, NONE))
