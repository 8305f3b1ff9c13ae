"""What a run on a model says at its start: what it aims at, and about how long it will take."""

from __future__ import annotations

from graphpress.families.registry import family_of
from graphpress.graph.budgets import FLAGS, budget_text
from graphpress.pipeline.request import Request
from graphpress.run.services import Run
from graphpress.workload.model import Model
from graphpress.workload.splits import MIN_SAMPLES

# From runs on ResNets and transformers. Work on the weights is counted in millions of them, and work on the samples in
# passes of the original over one.
USUAL_S, USUAL_S_PER_MILLION, USUAL_PASSES, VALIDATION_PASSES = 10, 1.2, 800, 4
LEAST_S_PER_MILLION, LEAST_PASSES = 0.3, 60
NBITS_BYTES = 0.5 + 4 / 64  # of a weight in MatMulNBits, with its group's scale
DEFAULT_GOAL = "the smallest file at INT8's speed that loses about one point"


def announce(request: Request, run: Run, model: Model, feed_seconds: float, validation_feeds: int) -> None:
    clock, millions = run.clock, model.weight_count / 1e6
    least_s = LEAST_S_PER_MILLION * millions + feed_seconds * (LEAST_PASSES + 2 * min(validation_feeds, MIN_SAMPLES))
    passes = USUAL_PASSES + VALIDATION_PASSES * validation_feeds if request.inputs.data else 2 * LEAST_PASSES
    usual_s = USUAL_S + USUAL_S_PER_MILLION * millions + feed_seconds * passes
    total_s = clock.elapsed_s + max(least_s, min(usual_s, clock.left_s))
    longer = "" if usual_s > clock.left_s else ", and longer if it prunes or fine-tunes"
    run.progress.note(f"Goal: {_goal_text(request)}. The run should take about {_duration_text(total_s)}{longer}.")
    if family_of(model.feed).memory_bound and not request.deployment.ort_operators and not request.plan:
        run.progress.note(_gain_of_ort_operators(model))
    if least_s > clock.left_s + 0.1 * clock.limit_s + 5:
        text = f"Even a first model takes about {_duration_text(total_s)}, over --time-limit. It is still finished."
        run.progress.note(text)
        run.progress.warn(text)


def _gain_of_ort_operators(model: Model) -> str:
    """Standard operators multiply nothing narrower than int8, and a tied table is held once for each use."""
    weights = model.weight_count + sum(model.network.constants[x.weight].size for x in model.layers if x.lookup)
    return (
        f"With --ort-operators the weights could stay at 4 bits in memory, about {NBITS_BYTES * weights / 1e6:.3g} MB "
        f"in place of {weights / 1e6:.3g} MB or more, and attention would be fused for quicker decoding. "
        "That file runs only on ONNX Runtime."
    )


def _goal_text(request: Request) -> str:
    goal = request.goal
    limits = [f"{FLAGS[cost]} {budget_text(cost, budget)}" for cost, budget in goal.budgets.items()]
    limits += [] if goal.max_drop is None else [f"--max-drop {goal.max_drop:g}"]
    within = " and ".join(limits)
    if request.plan:
        return f"the plan's model{within and f', within {within}'}"
    if goal.is_default:
        return DEFAULT_GOAL
    return f"{'the least loss' if goal.budgets else 'the cheapest model'} within {within or 'about one point'}"


def _duration_text(seconds: float) -> str:
    return f"{5 * max(round(seconds / 5), 1)} s" if seconds < 100 else f"{seconds / 60:.0f} minutes"
