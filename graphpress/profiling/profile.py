"""A model's graph, together with what each option means and what is needed to build it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torch import Tensor

from graphpress.data.samples import Samples
from graphpress.graph.graph import Costs, Graph, Option
from graphpress.network.layers import Skipped
from graphpress.profiling.latency import Latencies
from graphpress.profiling.prober import Prober
from graphpress.profiling.sensitivity import Sensitivity
from graphpress.quantization.moments import Moments
from graphpress.quantization.rewriter import Rewriter
from graphpress.techniques.approximation import Setting
from graphpress.techniques.evidence import Evidence
from graphpress.techniques.interface import Change, Cut
from graphpress.techniques.registry import Techniques
from graphpress.util.arrays import Array
from graphpress.workload.workload import Workload

ROUNDING = ("weights", "activations")  # the causes of loss that are no technique


@dataclass(frozen=True)
class Choice:
    """What an option of the graph stands for."""

    value: Setting | Cut  # of a layer, or of a node of its own
    losses: dict[str, float]  # the option's loss by cause

    @property
    def setting(self) -> Setting:
        assert isinstance(self.value, Setting)
        return self.value

    @property
    def change(self) -> Change | None:
        """None if the network keeps its structure."""
        if isinstance(self.value, Setting):
            return self.value.approximation
        return self.value if self.value.keep < 1 else None


@dataclass(frozen=True)
class Findings:
    """What the profiles of the other techniques, and the builds that use them, start from."""

    fitting: Samples  # the calibration samples that weights may be fitted to
    moments: dict[int, Moments]
    sensitivities: list[Sensitivity]
    latencies: Latencies
    prober: Prober


@dataclass(frozen=True)
class Profile:
    rewriter: Rewriter
    findings: Findings
    techniques: Techniques
    graph: Graph  # the layers in their order, then the nodes of cuts
    choices: list[list[Choice]]  # by node and option
    output_fishers: dict[int, Tensor] = field(default_factory=dict)  # by layer, where gradients gave one
    untouched: set[int] = field(default_factory=set)  # layers that no build may refit
    uncompressed: dict[str, Costs] = field(default_factory=dict)  # by node id; pins may have removed that option
    skipped: list[Skipped] = field(default_factory=list)  # what a technique had to leave alone

    def without_moments(self) -> Profile:
        """They take hundreds of megabytes, and only further probes would need them."""
        return replace(self, findings=replace(self.findings, moments={}))

    def evidence(self, work: Workload) -> Evidence:
        sensitivities = [sensitivity.per_error for sensitivity in self.findings.sensitivities]
        return Evidence(work.model, self.findings.fitting, self.findings.moments, sensitivities, self.output_fishers)

    def chosen(self, plan: Array) -> list[Choice]:
        return [menu[option] for menu, option in zip(self.choices, plan, strict=True)]

    def settings(self, plan: Array) -> dict[int, Setting]:
        return {index: x.value for index, x in enumerate(self.chosen(plan)) if isinstance(x.value, Setting)}

    def cuts(self, plan: Array, refitted: bool = True) -> list[Cut]:
        changes = (choice.change for choice in self.chosen(plan))
        return [change for change in changes if isinstance(change, Cut) and change.refitted == refitted]

    def rewriter_for(self, plan: Array) -> Rewriter:
        """It also makes the plan's cuts that are not refitted."""
        if cuts := self.cuts(plan, refitted=False):
            return replace(self.rewriter, last_edit=partial(self.techniques.apply_last, cuts))
        return self.rewriter

    def restructures(self, plan: Array) -> bool:
        """Whether its layers have to be refitted."""
        return bool(self.cuts(plan)) or any(setting.approximation for setting in self.settings(plan).values())

    def rounding_menus(self) -> list[list[int]]:
        """The options of each node that keep the structure. Pins may leave a node none."""
        return [[n for n, choice in enumerate(menu) if not choice.change] for menu in self.choices]

    def structural_share(self, plan: Array) -> float:
        """The part of its predicted loss that is not from rounding."""
        losses = [item for choice in self.chosen(plan) for item in choice.losses.items()]
        structural = sum(loss for cause, loss in losses if cause not in ROUNDING)
        return structural / (sum(loss for _, loss in losses) or 1)

    def restricted(self, menus: Sequence[Sequence[int]]) -> Profile:
        """With only these options of each node."""
        choices = [[choices[option] for option in menu] for choices, menu in zip(self.choices, menus, strict=True)]
        return replace(self, graph=self.graph.restricted(menus), choices=choices)


def option_for(choice: Choice, costs: Costs, domain: str = "float") -> Option:
    keep = choice.value.keep if isinstance(choice.value, Cut) else 1.0
    return Option(choice.value.name, short(sum(choice.losses.values())), costs, domain, keep)


def short(value: float) -> float:
    """Measurements do not hold more digits, and graph.json stays readable."""
    return float(f"{value:.5g}")
