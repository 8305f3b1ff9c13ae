"""The user's model and samples, read, checked against each other, and split."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from graphpress.errors import InputError
from graphpress.measure.cut_check import checked
from graphpress.measure.facts import gather_facts
from graphpress.measure.quality import Answer, Metric, answers_of, choose_metric
from graphpress.measure.runtime import Session, as_bad_input, open_session
from graphpress.measure.timing import Stopwatch
from graphpress.network.facts import Facts
from graphpress.network.layers import Layer, Skipped, find_layers
from graphpress.network.network import Network
from graphpress.network.onnx_file import read_onnx
from graphpress.network.samples import Samples, read_samples
from graphpress.network.simplify import simplify
from graphpress.network.widths import Coupling, find_widths
from graphpress.pipeline.request import Request
from graphpress.util.parallel import cores
from graphpress.util.progress import Progress, counted

VALIDATION_SHARE = 0.25  # of --data, where there is no --val
VALIDATION_TIME = 0.07  # share of the time limit for the original's answers; every measured plan takes about as long
MIN_SAMPLES, FEW_SAMPLES = 32, 100
MAX_ANSWER_BYTES = 8e8  # of one model's outputs on a split, which are held at once


@dataclass(frozen=True)
class Split:
    path: Path
    samples: Samples

    def answers(self, session: Session, progress: Progress, stage: str, label: str) -> list[Answer]:
        with progress.stage(stage, len(self.samples), "samples", label) as bar, self.blamed():
            return answers_of(session, counted(self.samples, bar))

    def blamed(self) -> AbstractContextManager[None]:
        return as_bad_input(
            f"The model fails on a sample of {self.path}", "Check the samples' shapes and value ranges."
        )

    def unlabelled(self) -> Split:
        return Split(self.path, replace(self.samples, labels=None))

    def first(self, feeds: int) -> Split:
        return Split(self.path, self.samples.split(feeds)[0])


@dataclass(frozen=True)
class Workload:
    original: bytes  # the user's model in one piece
    size_bytes: int
    session: Session  # of the original
    network: Network
    layers: list[Layer]
    skipped: list[Skipped]
    stopwatch: Stopwatch
    calibration: Split
    validation: Split
    test: Split | None
    metric: Metric
    validation_answers: list[Answer]  # the original's

    @cached_property
    def facts(self) -> Facts:
        return gather_facts(self.network, self.stopwatch.feed, [layer.weight for layer in self.layers])

    @cached_property
    def coupling(self) -> Coupling:
        """It is checked on two samples at once where the model allows, as a batch of one hides mistakes in shapes."""
        feeds = list(replace(self.calibration.samples, unpadded=False).split(2)[0])
        feed = {name: np.concatenate([item[name] for item in feeds]) for name in feeds[0]}
        try:
            with self.calibration.blamed():
                self.session.run(None, feed)
        except (InputError, ValueError):
            feed = feeds[0]
        return checked(self.network, self.layers, find_widths(self.network, self.layers, self.facts), feed)

    @property
    def feed_seconds(self) -> float:
        """What one more feed adds to a pass of the original over many."""
        return _feed_seconds(self.stopwatch)

    @cached_property
    def calibration_feed_seconds(self) -> float:
        """Shorter feeds save their share of the arithmetic, but not the time to read the weights."""
        samples = self.calibration.samples
        return self.feed_seconds * (0.3 + 0.7 * samples.real_share if samples.unpadded else 1)


def _feed_seconds(stopwatch: Stopwatch) -> float:
    return (stopwatch.original_ms * stopwatch.threads / cores() + 0.15) / 1e3 * 1.15


def load_workload(request: Request, progress: Progress) -> Workload:
    with progress.stage("read", 3, "steps") as bar:
        original, size_bytes, session, network = _read_model(request.input)
        layers, skipped = find_layers(network)
        if not layers:
            reasons = "".join(f" {item.name}: {item.reason}." for item in skipped[:3])
            raise InputError(
                f"{request.input} has no Conv, Gemm, MatMul or embedding weight that can be compressed.{reasons} "
                "Give a float model that has such layers."
            )
        bar.update()
        calibration, validation, test = _read_splits(request, network)
        bar.update()
        with calibration.blamed():
            timed = session if request.threads == 1 else open_session(original, request.threads)
            stopwatch = Stopwatch(timed, calibration.samples.first, request.threads)
        for split in filter(None, (validation, test)):  # a wrong shape must not wait for the end of the run
            with split.blamed():
                session.run(None, split.samples.first)
        bar.update()
    with validation.blamed():
        answer_bytes = 1 + sum(getattr(x, "nbytes", 0) for x in session.run(None, validation.samples.first))
    feeds = min(len(validation.samples), max(4, int(MAX_ANSWER_BYTES / answer_bytes)))
    least = min(feeds, validation.samples.feeds_for(MIN_SAMPLES))
    validation = validation.first(progress.clock.affordable(VALIDATION_TIME, _feed_seconds(stopwatch), feeds, least))
    if test and len(test.samples) > (most := max(4, int(MAX_ANSWER_BYTES / answer_bytes))):
        test = test.first(most)
        progress.warn(f"The outputs are so large that only {len(test.samples.rows)} test samples are used.")
    answers = validation.answers(session, progress, "reference", "original on validation")
    some = answers[: max(4, int(MAX_ANSWER_BYTES / 8 / answer_bytes))]  # it works on copies in float64
    metric = choose_metric(network.outputs, some, validation.samples.row_labels)
    if _labels_mislead(metric, answers, validation, progress):
        validation, test = validation.unlabelled(), test and test.unlabelled()
        metric = choose_metric(network.outputs, some, None)
    _check_labels(metric, answers[0], [split for split in (validation, test) if split], progress)
    _check_simplified(network, session, validation, metric, answers[0])
    calibration = _unpadded(calibration, session, metric)
    if len(validation.samples.rows) < FEW_SAMPLES:
        progress.warn(f"Validation has only {len(validation.samples.rows)} samples, so its figures are rough.")
    return Workload(
        original,
        size_bytes,
        session,
        network,
        layers,
        skipped,
        stopwatch,
        calibration,
        validation,
        test,
        metric,
        answers,
    )


def _read_model(path: Path) -> tuple[bytes, int, Session, Network]:
    file = read_onnx(path)
    original = file.model.SerializeToString()
    with as_bad_input(f"ONNX Runtime cannot load {path}", "Export the model again, or upgrade onnxruntime."):
        session = open_session(original)
    return original, file.size_bytes, session, simplify(file.model)


def _read_splits(request: Request, network: Network) -> tuple[Split, Split, Split | None]:
    inputs = network.shell.graph.input
    if not request.data:
        raise InputError(
            "A model needs samples to calibrate on. Add --data FILE.npz, with a few hundred samples in an array per "
            f"input: {', '.join(repr(value.name) for value in inputs)}."
        )

    def read(path: Path) -> Split:
        return Split(path, read_samples(path, inputs).shuffled(request.search.seed))

    calibration, test = read(request.data), read(request.test) if request.test else None
    if request.val:
        return calibration, read(request.val), test
    if len(calibration.samples) < 2:
        raise InputError(f"{request.data} holds too few samples to set some aside. Save a few hundred, or give --val.")
    aside, rest = calibration.samples.split(max(1, round(VALIDATION_SHARE * len(calibration.samples))))
    return Split(request.data, rest), Split(request.data, aside), test


def _unpadded(split: Split, session: Session, metric: Metric) -> Split:
    """Padding takes time and teaches nothing, so calibration drops it if the model then gives the same answers."""
    short = Split(split.path, replace(split.samples, unpadded=True))
    if split.samples.real_share > 0.9:
        return split
    try:
        with split.blamed():
            pairs = zip(*(answers_of(session, some.first(8).samples) for some in (split, short)), strict=True)
    except InputError:
        return split
    return short if max(metric.loss(*pair) for pair in pairs) < 1e-7 else split


def _labels_mislead(metric: Metric, answers: list[Answer], split: Split, progress: Progress) -> bool:
    """A model that is right only by chance has no accuracy to lose, and --max-drop would pass any wreck of it."""
    accuracy = metric.compare(answers, answers, split.samples.row_labels, len(split.samples.rows)).accuracy
    if accuracy is None or accuracy.value > 100 / answers[0][metric.outputs[0]].shape[-1] + 10:
        return False
    progress.warn(
        f"The original gets only {accuracy.value:.1f}% of the labels of {split.path} right, so they were not used. "
        "Check their numbering and the preprocessing. Quality is measured against the original's answers."
    )
    return True


def _check_labels(metric: Metric, answer: Answer, splits: list[Split], progress: Progress) -> None:
    for split in splits:
        if split.samples.labels is not None and metric.class_labels(split.samples.labels, answer) is None:
            progress.warn(
                f"The labels of {split.path} were not used: accuracy needs one output of class scores, and one class "
                "index per sample. Quality is measured against the original's answers."
            )


def _check_simplified(network: Network, session: Session, split: Split, metric: Metric, answer: Answer) -> None:
    """The original's own noise is allowed for, as a model may draw random numbers."""
    feeds, remedy = [split.samples.first], "Export the model again with opset 18 or later."
    with as_bad_input("The model does not run after conversion to opset 18", remedy):
        simplified = answers_of(open_session(network.to_model().SerializeToString()), feeds)[0]
    if metric.loss(answer, simplified) > 1e-3 + 10 * metric.loss(answer, answers_of(session, feeds)[0]):
        raise InputError(f"The model gives other answers after conversion to opset 18. {remedy}")
