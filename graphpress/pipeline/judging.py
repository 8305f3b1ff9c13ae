"""Choosing how a run's quality is judged, and whether its labels can be believed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from graphpress.data.options import Held
from graphpress.data.samples import Truth
from graphpress.measure.answers import Answer
from graphpress.metrics.choosing import choose_metric
from graphpress.metrics.classes import Classes
from graphpress.metrics.custom import CustomDrop
from graphpress.metrics.language import Language
from graphpress.metrics.metric import Answers, Metric
from graphpress.metrics.quality import Quality
from graphpress.pipeline.splits import Splits
from graphpress.util.plugins import is_plugin, load_plugin
from graphpress.util.progress import Progress

NEAR_CHANCE = 10  # points
CHOICE_BYTES = 1e8  # of the answers that the task is recognised from, as that works on copies in float64


@dataclass(frozen=True)
class Judge:
    metric: Metric
    custom: CustomDrop | None = None

    def quality(self, originals: Answers, answers: Answers, truth: Truth) -> Quality:
        quality = self.metric.compare(originals, answers, truth)
        return self.custom.applied(quality, originals, answers, truth) if self.custom else quality


def appoint_judge(
    asked: str | Held | None, names: list[str], raw: Answer, answers: Answers, splits: Splits, progress: Progress
) -> tuple[Judge, Splits]:
    """`answers` are the original's on validation. The splits lose labels that would mislead."""
    custom = None
    if isinstance(asked, Held) or (asked and is_plugin(asked)):
        custom = CustomDrop(str(asked), asked.value if isinstance(asked, Held) else load_plugin(asked), names)
    some = answers[: max(4, int(CHOICE_BYTES / answer_bytes(raw)))]

    def chosen(splits: Splits) -> Metric:
        truth = splits.validation.first(len(some)).samples.truth
        return choose_metric(names, some, truth, raw, asked if isinstance(asked, str) and not custom else None)

    judge = Judge(chosen(splits), custom)
    quality = judge.quality(answers, answers, splits.validation.samples.truth)
    if (
        not custom
        and not isinstance(judge.metric, Language)
        and _labels_mislead(judge.metric, quality, answers[0], splits, progress)
    ):
        splits = replace(
            splits, validation=splits.validation.unlabelled(), test=splits.test and splits.test.unlabelled()
        )
        judge = Judge(chosen(splits))
        quality = judge.quality(answers, answers, splits.validation.samples.truth)
    progress.note(
        f"Quality: {quality.metric}. The loss is {quality.loss_name}, and the drop is in {quality.drop_name}."
    )
    return judge, splits


def answer_bytes(answer: Answer) -> int:
    return 1 + sum(getattr(x, "nbytes", 0) for x in answer)


def _labels_mislead(metric: Metric, quality: Quality, answer: Answer, splits: Splits, progress: Progress) -> bool:
    """A model that is right only by chance has no accuracy to lose, and --max-drop would pass any wreck of it."""
    for split in filter(None, (splits.validation, splits.test)):
        usable = isinstance(metric, Classes) and metric.class_labels(split.samples.truth, answer) is not None
        if split.samples.labels is not None and not (usable and (quality.accuracy or split is splits.test)):
            progress.warn(
                f"The labels of {split.name} were not used: accuracy needs one output of class scores, and a class "
                "per sample or token. Quality is measured against the original's answers."
            )
    if not (isinstance(metric, Classes) and quality.accuracy):
        return False
    if quality.accuracy.value > 100 / metric.class_count(answer) + NEAR_CHANCE:
        return False
    progress.note(f"Warning: the original is near chance on {splits.validation.name}. Check labels and preprocessing.")
    progress.warn(
        f"The original gets only {quality.accuracy.value:.1f}% of the labels of {splits.validation.name} right. "
        "That is near chance, so they were not used. Check their numbering and the preprocessing. Quality is "
        "measured against the original's answers."
    )
    return True
