"""The user's samples as calibration, validation and test."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from graphpress.data.context import Context
from graphpress.data.options import flag_of
from graphpress.data.reading import read_samples, splits_in
from graphpress.data.samples import Samples
from graphpress.errors import InputError
from graphpress.measure.answers import Answer, answers_of
from graphpress.measure.runtime import Session, as_bad_input
from graphpress.pipeline.request import Request
from graphpress.sources.source import Source
from graphpress.util.progress import Progress, counted

VALIDATION_SHARE = 0.25  # of --data, where there is no --val
MAX_CALIBRATION, MAX_CALIBRATION_AND_VALIDATION, MAX_JUDGED = 2560, 4096, 50_000  # samples taken from a split


@dataclass(frozen=True)
class Split:
    name: str  # as the user gave it
    samples: Samples

    def answers(self, session: Session, progress: Progress, stage: str, label: str) -> list[Answer]:
        with progress.stage(stage, len(self.samples), "samples", label) as bar, self.blamed():
            return answers_of(session, counted(self.samples, bar))

    def blamed(self) -> AbstractContextManager[None]:
        return as_bad_input(
            f"The model fails on a sample of {self.name}", "Check the samples' shapes and value ranges."
        )

    def unlabelled(self) -> Split:
        return Split(self.name, replace(self.samples, labels=None))

    def first(self, feeds: int) -> Split:
        return Split(self.name, self.samples.split(feeds)[0])


@dataclass(frozen=True)
class Splits:
    calibration: Split
    validation: Split
    test: Split | None


def read_splits(request: Request, source: Source, progress: Progress) -> Splits:
    assert request.data
    options = request.data_options
    context = Context(source.inputs, options, source.preprocessing, request.search.seed, progress, source.class_count)
    given = splits_in(request.data)
    if given["data"] is not request.data:
        progress.note(f"Splits: {', '.join(f'--{flag} {path}' for flag, path in given.items())}.")
    given |= {flag: path for flag, path in (("val", request.val), ("test", request.test)) if path}
    most = {"data": MAX_CALIBRATION if "val" in given else MAX_CALIBRATION_AND_VALIDATION}
    found = {
        flag: Split(str(path), read_samples(path, context, most.get(flag, MAX_JUDGED))) for flag, path in given.items()
    }
    if idle := [name for name in options.given() if name not in context.used]:
        raise InputError(f"{flag_of(idle[0])} does not apply to samples such as those of {request.data}. Drop it.")
    data = found["data"]
    if "val" in found:
        return Splits(data, found["val"], found.get("test"))
    if len(data.samples) < 2:
        raise InputError(f"{data.name} holds too few samples to set some aside. Give a few hundred, or give --val.")
    aside, rest = data.samples.split(max(1, round(VALIDATION_SHARE * len(data.samples))))
    return Splits(Split(data.name, rest), Split(data.name, aside), found.get("test"))
