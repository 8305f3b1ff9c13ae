"""From a detector's outputs to its boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from graphpress.errors import InputError
from graphpress.measure.answers import Answer
from graphpress.util.arrays import Array

THRESHOLD, SUPPRESSION_IOU = 0.25, 0.45  # the usual ones of the YOLO family
MAX_BOXES = 300  # of an image, before suppression
NO_BOXES = (
    "The original detects nothing in these samples, so any model would agree with it. "
    "Give images that show its objects, and check their preprocessing."
)
Kind = Literal["probabilities", "objectness", "indexed", "sigmoid", "softmax"]


@dataclass(frozen=True)
class Boxes:
    corners: Array  # (boxes, 4)
    scores: Array
    classes: Array

    def __getitem__(self, chosen: Array) -> Boxes:
        return Boxes(self.corners[chosen], self.scores[chosen], self.classes[chosen])

    def overlaps(self, other: Boxes) -> Array:
        """Intersection over union of each pair; 0 for different classes."""
        a, b = self.corners[:, None], other.corners[None]
        shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
        union = (a[..., 2:] - a[..., :2]).clip(0).prod(-1) + (b[..., 2:] - b[..., :2]).clip(0).prod(-1) - shared
        ratio = np.where(union > 0, shared / union.clip(1e-30), (a == b).all(-1))
        return np.asarray(np.nan_to_num(ratio) * (self.classes[:, None] == other.classes))

    def suppressed(self, threshold: float) -> Boxes:
        """Greedy non-maximum suppression, class by class."""
        order = np.argsort(-self.scores, kind="stable")[:MAX_BOXES]
        best = self[order[self.scores[order] >= threshold]]
        overlaps, kept = best.overlaps(best), np.ones(len(best.scores), bool)
        for row in range(len(kept)):
            kept[row + 1 :] &= ~kept[row] | (overlaps[row, row + 1 :] <= SUPPRESSION_IOU)
        return best[kept]


@dataclass(frozen=True)
class Layout:
    """Boxes and scores are one output, with the boxes in its first four channels, or two."""

    boxes: int
    scores: int
    classes: int | None = None  # an output of class indices
    transposed: bool = False  # channels come before candidates
    corners: bool = True  # or centres and sizes
    kind: Kind = "probabilities"
    threshold: float = THRESHOLD

    @property
    def selected(self) -> bool:
        """Whether the model has chosen and sorted its boxes, so that a row means another box in another model."""
        return self.kind == "indexed" or self.classes is not None

    def columns(self, answer: Answer) -> tuple[Array, Array]:
        """(images, candidates, 4) and (images, candidates, scores)."""
        boxes = np.asarray(answer[self.boxes], np.float64)
        boxes = boxes[None] if boxes.ndim == 2 else boxes
        boxes = boxes.swapaxes(1, 2) if self.transposed else boxes
        if self.scores == self.boxes:
            return boxes[..., :4], boxes[..., 4:]
        scores = np.asarray(answer[self.scores], np.float64)
        return boxes, scores.reshape(*boxes.shape[:2], scores.size // max(boxes[..., 0].size, 1) or 1)

    def decode(self, answer: Answer) -> list[Boxes]:
        """Per image."""
        boxes, scores = self.columns(answer)
        if not self.corners:
            boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
        if self.kind == "objectness":
            scores = scores[..., :1] * scores[..., 1:]
        elif self.kind in ("sigmoid", "softmax"):  # DETR's last class is "no object"
            scores = expit(scores) if self.kind == "sigmoid" else softmax(scores, -1)[..., :-1]
        best, classes = (
            (scores[..., 0], scores[..., 1]) if self.kind == "indexed" else (scores.max(-1), scores.argmax(-1))
        )
        classes = classes if self.classes is None else np.reshape(answer[self.classes], best.shape)
        return [Boxes(*image) for image in zip(boxes, np.nan_to_num(best), classes, strict=True)]


def find_layout(names: Sequence[str], originals: Sequence[Answer], asked: bool) -> Layout | None:
    """Unless detection is `asked` for, only outputs that can hardly be anything else are taken for a detector's."""
    for layout in _candidates(names, originals, asked):
        boxes, scores = (
            np.concatenate([x.reshape(-1, x.shape[-1]) for x in part])
            for part in zip(*map(layout.columns, originals), strict=True)
        )
        if not len(boxes) and layout.boxes != layout.scores:
            raise InputError(NO_BOXES)
        if not len(boxes):
            continue
        corners, kind = bool((boxes[:, 2:] >= boxes[:, :2]).mean() > 0.99), _kind(scores, layout.boxes == layout.scores)
        sizes_positive = corners or (boxes[:, 2:] >= 0).mean() > 0.99
        named = any(word in names[layout.boxes].lower() for word in ("box", "det"))
        if kind and (asked or (sizes_positive and (named or boxes.max() > 8))):
            layout = replace(layout, corners=corners, kind=kind)
            # With no box above the usual threshold, a dead model would agree with the original.
            tops = [image.scores.max() for answer in originals for image in layout.decode(answer) if len(image.scores)]
            if max(tops) <= 0:
                raise InputError(NO_BOXES)
            found = np.mean(np.array(tops) >= THRESHOLD) >= 0.1
            return layout if found else replace(layout, threshold=max(float(np.median(tops)), 1e-30))
    return None


def _candidates(names: Sequence[str], originals: Sequence[Answer], asked: bool) -> list[Layout]:
    arrays = {index: x for index, x in enumerate(originals[0]) if isinstance(x, np.ndarray)}
    found = []
    for index, x in arrays.items():
        if x.dtype.kind != "f" or x.ndim not in (2, 3):
            continue
        if x.shape[-1] == 4 and (asked or "box" in names[index].lower()):
            beside = [i for i, other in arrays.items() if i != index and other.shape[: x.ndim - 1] == x.shape[:-1]]
            labels = [i for i in beside if arrays[i].ndim < x.ndim and _names_classes(names[i], arrays[i])]
            scores = [i for i in beside if i not in labels and arrays[i].dtype.kind == "f"]
            scores.sort(key=lambda i: not any(word in names[i].lower() for word in ("score", "logit", "conf")))
            found += [Layout(index, i, next(iter(labels), None)) for i in scores[:1]]
        elif x.ndim == 3 and len({answer[index].shape[::2] for answer in originals}) == 1 and x.shape[2] > 4:
            found.append(Layout(index, index))
        if x.ndim == 3 and len({answer[index].shape[:2] for answer in originals}) == 1 and x.shape[1] > 4:
            # Where both would fit, as with boxes from 0 to 1, the channels are the shorter axis.
            ahead = found[-1:] == [Layout(index, index)] and x.shape[1] < x.shape[2]
            found.insert(len(found) - ahead, Layout(index, index, transposed=True))
    return found


def _names_classes(name: str, values: Array) -> bool:
    return values.dtype.kind in "iu" or any(word in name.lower() for word in ("label", "class"))


def _kind(scores: Array, joined: bool) -> Kind | None:
    unit = (scores.min(0) >= 0) & (scores.max(0) <= 1)
    if joined and len(unit) == 2 and unit[0] and (scores[:, 1] == scores[:, 1].round()).all():
        return "indexed"
    if not unit.all() and joined:
        return None
    if not unit.all():
        return "softmax" if len(unit) > 1 and (scores.argmax(1) == len(unit) - 1).mean() > 0.5 else "sigmoid"
    # Where a first score says whether there is an object at all, the classes' scores stay high without one.
    empty = joined and len(unit) > 1 and np.median(scores[:, 0]) < 0.05 and np.median(scores[:, 1:].sum(1)) > 0.5
    return "objectness" if empty else "probabilities"
