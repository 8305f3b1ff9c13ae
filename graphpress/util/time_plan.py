"""How a time limit is shared among the stages of a run.

A stage may take its weight's share of the time that is left, beside the weights of the stages that are still to come.
What it does not need goes to those. Without a limit, every stage does all that it wants.
"""

from __future__ import annotations

# In the order of the run.
WEIGHTS = {
    "reading": 12,  # of samples from an iterable that may never end
    "reference": 10,  # the original's answers on validation; each plan that is scored takes about as long
    "statistics": 22,
    "rounding": 22,  # without its error compensation a plan loses several times as much
    "sensitivity": 14,
    "anchor": 4,
    "latency": 11,  # with the prices of rates, which come just before it
    "work cuts' losses": 12,
    "work cuts' costs": 5,
    "ranking": 6,
    "approximations' costs": 6,
    "approximations' losses": 10,
    "cuts' losses": 12,
    "cuts' costs": 5,
    "INT8": 14,
    "refits": 25,  # added to the rounds, where a plan may change the structure
    "rounds": 42,
    "finetuning": 90,
    "front": 120,
    "test": 20,
    "closing": 5,
}
STRUCTURE = (
    "work cuts' losses",
    "work cuts' costs",
    "ranking",
    "approximations' costs",
    "approximations' losses",
    "cuts' losses",
    "cuts' costs",
    "refits",
)
OPTIONAL = frozenset({*STRUCTURE, "INT8", "finetuning", "front", "test"})  # they count once a run expects them
# A stage gets a moment even when the time is up, or a slow start would spoil a small model to save milliseconds.
LEAST_S, LEAST_SHARE = 0.25, 0.01  # or this share of the limit, if that is less

# Of the time that its stage has left, the share for one piece of work that the stage repeats or hands on.
PARTS = {
    "gradients": 0.7,  # the rest is for probes
    "INT8's calibration": 0.4,
    "search": 0.2,
    "search that measures": 0.8,
    "output changes": 0.35,  # for --predictor p1
    "refit": 0.35,
    "trial fine-tuning": 0.15,
    "timing": 0.06,
    "last check": 0.3,
    "phases": 0.1,  # the timing of each phase of a language model
}
