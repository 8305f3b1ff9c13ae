"""A few answers before and after, for the terminal. They hold the user's texts, so they go into no file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphpress.data.screening import Fingerprinted
from graphpress.measure.answers import Answer
from graphpress.measure.generation import Generation
from graphpress.measure.runtime import Session
from graphpress.metrics.classes import Classes
from graphpress.metrics.language import Language
from graphpress.metrics.spans import Spans
from graphpress.metrics.words import AS_IT_IS, Words
from graphpress.network.parts import ANSWER, IDS
from graphpress.util.arrays import Feed
from graphpress.workload.splits import Split
from graphpress.workload.workload import Workload

SHOWN = 3
CONTEXT_TOKENS = 16  # ahead of a language model's next token


@dataclass(frozen=True)
class Example:
    sample: str
    before: str
    after: str
    worst: bool  # whether no answer on validation has changed more


def examples_of(work: Workload, model: bytes, worst: int) -> list[Example]:
    """The first samples of validation, which are random ones, and then the `worst`. None of plain numbers."""
    metric, split = work.readings.main, work.validation
    readable = type(metric) is Classes or (isinstance(metric, Language | Spans) and _tokenizer(work) is not None)
    if not readable or split.samples.batch > 1 or split.serving.fed_back:
        return []
    session, examples = work.open(model), []
    for number in [*[n for n in range(len(split.samples)) if n != worst][: SHOWN - 1], worst]:
        one = Split(split.name, split.samples.split(number)[1].split(1)[0], split.serving)
        answers = work.validation_answers[number], one.serving.answers(session, one.samples)[0]
        examples.append(Example(*_texts(work, session, one, answers), number == worst))
    return examples


def _tokenizer(work: Workload) -> Any:
    return work.model.outputs.tokenizer and work.model.outputs.tokenizer()


def _texts(work: Workload, session: Session, one: Split, answers: tuple[Answer, Answer]) -> tuple[str, str, str]:
    metric, feed = work.readings.main, one.samples.first
    tokenizer: Any = _tokenizer(work) if IDS in feed else None

    def decoded(tokens: Any) -> str:
        return str(tokenizer.decode(np.ravel(tokens).tolist(), skip_special_tokens=True, **AS_IT_IS))

    sample = decoded(feed[IDS]) if tokenizer else _place(one)
    if isinstance(metric, Words):
        return sample, metric.text(answers[0]), metric.text(answers[1])
    if isinstance(session, Generation) and tokenizer:
        return sample, decoded(feed[ANSWER]), decoded(session.generate([feed])[0])
    if isinstance(metric, Spans) and tokenizer:
        spans = [metric.spans([answer], one.samples.truth)[0] for answer in answers]
        before, after = (decoded(feed[IDS][0, first : last + 1]) for first, last in spans)
        return sample, before, after
    assert isinstance(metric, Classes)
    views, names = [metric.view(answer) for answer in answers], one.samples.class_names or work.model.outputs.classes
    row = int((np.exp(views[0]) * (views[0] - views[1])).sum(1).argmax())  # of a text, the token that changed most

    def name_of(index: int) -> str:
        if isinstance(metric, Language) and tokenizer:
            return repr(tokenizer.decode([index], **AS_IT_IS))
        return names[index] if len(names) == views[0].shape[1] else f"class {index}"

    if isinstance(metric, Language) and tokenizer:
        sample = "..." + decoded(_real(feed, one)[: row + 1][-CONTEXT_TOKENS:])
    before, after = (f"{name_of(int(x[row].argmax()))}, {np.exp(x[row].max()):.0%}" for x in views)
    return sample, before, after


def _real(feed: Feed, one: Split) -> Any:
    real = one.samples.real_tokens(feed)
    return feed[IDS].ravel() if real is None else feed[IDS][real]


def _place(one: Split) -> str:
    samples, row = one.samples, int(one.samples.rows[0])
    place = samples.fingerprints[row].place if isinstance(samples, Fingerprinted) else ""
    return "/".join(Path(place).parts[-2:]) if place.startswith(one.name) else place or f"sample {row}"
