"""What a peer is given, beside a model."""

from dataclasses import dataclass

import numpy as np

Feeds = dict[str, np.ndarray]  # the inputs of one call, for one sample


@dataclass(frozen=True)
class Sample:
    feeds: Feeds
    truth: int | str | None = None  # a class or a transcript


@dataclass(frozen=True)
class Job:
    kind: str  # "images", "texts", or "generator"
    calibration: list[Sample]
    validation: list[Sample]
