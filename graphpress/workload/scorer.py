"""A model's quality on a split: as it will be served, and in large batches if their samples can affect each other."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from graphpress.errors import InputError
from graphpress.families.registry import family_of
from graphpress.measure.answers import Answer
from graphpress.measure.padding import mask_is_padding
from graphpress.measure.runtime import Session
from graphpress.measure.serving import Serving
from graphpress.metrics.classes import Classes
from graphpress.metrics.language import Language
from graphpress.metrics.metric import Comparison
from graphpress.metrics.outputs import OutputInfo
from graphpress.metrics.quality import FullLength, Quality, mean_of
from graphpress.metrics.readings import Readings
from graphpress.network.patches import real_tokens
from graphpress.workload.criterion import Criterion, answer_bytes
from graphpress.workload.splits import Split, Splits
from graphpress.workload.stream_bound import with_wider_bound

Ask = Callable[[Split], list[Answer]]  # a model's answers
Hopeless = Callable[[Quality], bool]  # whether a model's verdict is clear from the samples so far
FIRST_SHARE, MIN_FIRST_SAMPLES = 0.25, 100  # of validation, after which a hopeless model is given up
MIXED_BATCH = 256
MAX_TOKENS, MAX_VALUES, MAX_ANSWER_BYTES = 2**13, 2**22, 2e8  # of such a batch
TRIED_FEEDS = 4


@dataclass(frozen=True)
class Reference:
    """A split with the original's answers."""

    split: Split
    answers: list[Answer]


@dataclass(frozen=True)
class Scorer:
    criterion: Criterion
    reference: Reference
    mixed: Serving | None = None  # large batches, where the original takes them
    held_out: Reference | None = None  # more samples, which count only towards the bound on the drop
    long: Reference | None = None  # texts of the model's full length
    is_slow: bool = False  # whether it pays to stop after the first samples, where they settle the matter

    def quality(self, model: bytes, ask: Ask, hopeless: Hopeless | None = None) -> Quality:
        split, answers = self.reference.split, list[Answer]()
        feeds = _first_feeds(split) if self.is_slow else 0
        if hopeless and feeds:
            answers = ask(some := split.first(feeds))
            rough = self.criterion.quality(
                Comparison(self.reference.answers[:feeds], answers, some.samples.truth, feeds)
            )
            if hopeless(rough):
                return rough
        answers = self._completed(ask, split.serving, answers)
        quality = self._quality(answers)
        if hopeless and feeds and hopeless(quality):
            return quality
        if self.mixed and b"DynamicQuantize" in model:  # only that finds a scale over the whole batch
            mixed = replace(self._quality(self._completed(ask, self.mixed, [])), batch_size=self.mixed.batch)
            quality = max(quality, mixed, key=lambda x: (x.dead, max(x.drop.value, x.bound.high)))
        return self._with_full_length(quality, self.long, ask) if self.long else quality

    def _with_full_length(self, quality: Quality, long: Reference, ask: Ask) -> Quality:
        """Joined texts are few, and doubtful to a classifier, so only the low end of their interval counts."""
        readings, samples = self.criterion.readings, long.split.samples
        loss = mean_of(np.array(list(map(readings.loss, long.answers, ask(long.split))))).scaled(1)
        times = loss.low / readings.main.point_loss if loss.low > quality.loss.high else 0.0
        points = min(times, math.sqrt(times))  # a drop grows as the loss does, or as its root
        found = FullLength(round(samples.real_length), len(samples), loss, points)
        return replace(quality, full_length=found, default_share=max(quality.default_share, times))

    @property
    def of_original(self) -> Quality:
        answers = self.reference.answers
        return self.criterion.quality(Comparison(answers, answers, self.reference.split.samples.truth, len(answers)))

    def _completed(self, ask: Ask, serving: Serving, first: list[Answer]) -> list[Answer]:
        """The answers to all samples, of which the first are known."""
        rest = replace(self.reference.split, samples=self.reference.split.samples.split(len(first))[1])
        splits = [rest, self.held_out.split] if self.held_out else [rest]
        return first + [answer for split in splits for answer in ask(replace(split, serving=serving))]

    def _quality(self, answers: list[Answer]) -> Quality:
        split, originals = (
            self.reference.split,
            self.reference.answers + (self.held_out.answers if self.held_out else []),
        )
        quality = self.criterion.quality(
            Comparison(originals, answers, split.samples.truth, len(self.reference.answers))
        )
        if not split.serving.fed_back:
            return quality
        losses = np.array(list(map(self.criterion.readings.loss, originals, answers)))
        return with_wider_bound(quality, losses, list(map(len, split.serving.streams(split.samples))))


def _first_feeds(split: Split) -> int:
    """In whole batches; 0 if there are too few samples to stop early, or they are a stream."""
    samples, batch = split.samples, split.serving.batch
    feeds = batch * math.ceil(max(FIRST_SHARE * len(samples), samples.feeds_for(MIN_FIRST_SAMPLES)) / batch)
    return feeds if 2 * feeds <= len(samples) and not split.serving.fed_back else 0


def with_padding(splits: Splits, original: Session, outputs: OutputInfo) -> Splits:
    """Answers at masked positions are left out only where those are shown to be padding."""
    with splits.validation.blamed():
        padded = all(
            mask_is_padding(original, x.samples, outputs.caches) for x in (splits.calibration, splits.validation)
        )

    def marked(split: Split) -> Split:
        return Split(split.name, replace(split.samples, padded=padded), replace(split.serving, padded=padded))

    return Splits(marked(splits.calibration), marked(splits.validation), splits.test and marked(splits.test))


def mixed_batches(original: Session, reference: Reference, readings: Readings) -> Serving | None:
    """None where the model fixes its batch, or the samples cannot share one."""
    split, serving = reference.split, reference.split.serving
    if serving.fed_back or family_of(split.samples.first).generates:
        return None
    common = [name for name, axis in serving.axes.items() if axis is None]  # one value of these serves a whole batch
    shapes, largest, tokens = set[object](), 1, 1
    for feed in split.samples:
        real = real_tokens(feed)
        unpadded = (x.shape for x in feed.values() if real is None or x.shape[:2] != real.shape)
        shapes.add((*unpadded, *(feed[name].tobytes() for name in common)))
        largest = max(largest, sum(x.size for x in feed.values()))
        tokens = max(tokens, serving.length, 1 if real is None else real.size)
        if len(shapes) > 1 or 2 * largest > MAX_VALUES:
            return None
    # A chat's answers keep only their last tokens, but the model gives the scores of all.
    output_bytes = max(map(answer_bytes, reference.answers)) * (max(tokens / serving.tail, 1) if serving.tail else 1)
    room = MAX_VALUES // largest, MAX_TOKENS // tokens, MAX_ANSWER_BYTES // output_bytes
    mixed = replace(serving, batch=int(min(MIXED_BATCH, len(split.samples), *room)))
    if mixed.batch < 2 or split.samples.batch > 1:
        return None
    with suppress(InputError), split.blamed():
        together = mixed.answers(original, split.first(TRIED_FEEDS).samples)
        if max(map(readings.loss, reference.answers, together)) < 1e-2 * readings.main.point_loss:
            return mixed
    return None


def is_like(held_out: Reference, reference: Reference, readings: Readings) -> bool:
    """Calibration often takes training samples. A classifier is so sure of those that they would hide its errors."""
    if not isinstance(main := readings.main, Classes) or isinstance(main, Language):
        return True
    ours, theirs = (
        np.array([view.max(1).sum() / max(len(view), 1) for view in map(main.view, some.answers)])
        for some in (held_out, reference)
    )
    surer = (ours[:, None] > theirs).mean()  # Mann and Whitney's test
    deviation = np.sqrt((len(ours) + len(theirs) + 1) / (12 * len(ours) * len(theirs)))
    return bool(ndtr((surer - 0.5) / deviation) < 0.95)
