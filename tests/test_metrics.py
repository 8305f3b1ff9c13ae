"""Each metric, how it is recognised, and that none passes a dead model."""

import math

import numpy as np
import pytest
from scipy.special import expit, softmax

from graphpress.data.samples import Truth
from graphpress.errors import InputError
from graphpress.metrics.choosing import choose_metric
from graphpress.metrics.custom import CustomDrop

COUNT = 40


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((COUNT, *shape))


def answers_of(outputs):
    """From a sequence of samples per output."""
    rows = zip(*outputs.values(), strict=True)
    return [[np.asarray(x, np.float32)[None] for x in row] for row in rows]


def truth_of(count, labels=None, queries=None):
    return Truth(count, None if labels is None else list(map(np.asarray, labels)), queries)


def compare(before, after=None, labels=None, queries=None, asked=None):
    originals = answers_of(before)
    truth = truth_of(len(originals), labels, queries)
    metric = choose_metric(list(before), originals, truth, originals[0], asked)
    return metric.compare(originals, answers_of(before | (after or {})), truth)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_kl_agreement_and_drop_match_hand_worked_values():
    before, after = np.log([[0.8, 0.2]] * 4), np.log([[0.8, 0.2]] * 3 + [[0.4, 0.6]])
    for labels in ([0, 0, 1, 0], [-1, -1, 1, -1], np.eye(2)[[0, 0, 1, 0]]):
        quality = compare({"logits": before}, {"logits": after}, labels)
        assert (quality.original_accuracy.value, quality.accuracy.value, quality.drop.value) == (75, 50, 25)
    assert quality.loss.value == pytest.approx((0.8 * math.log(2) + 0.2 * math.log(1 / 3)) / 4)
    assert (quality.agreement.low, quality.agreement.high) == pytest.approx((30.06, 95.44), abs=0.01)
    assert compare({"y": np.exp(before)}, {"y": np.exp(after)}).loss.value == pytest.approx(quality.loss.value)


def test_an_interval_stays_open_when_nothing_changed():
    drop = compare({"logits": normal(4)}, labels=normal(4).argmax(1)).drop
    assert drop.low < drop.value == 0 < drop.high


def test_labels_beyond_the_classes_are_refused():
    with pytest.raises(InputError, match="from 0 to 1"):
        compare({"logits": [[3, 0]] * 2}, labels=[1, 2])


def test_tokens_without_a_label_do_not_count():
    before, after = [[[2, 0], [0, 2], [2, 0]], [[0, 2]]], [[[0, 2], [0, 2], [0, 2]], [[0, 2]]]
    quality = compare({"logits": before}, {"logits": after}, [[-100, 1, 0], [1]])
    assert (quality.metric, quality.agreement.value, quality.drop.value) == ("tokens", 50, pytest.approx(100 / 3))


def test_embeddings_are_compared_by_direction_after_pooling():
    before = {"sentence_embedding": [[1, 0], [-1, 0]], "last_hidden_state": normal(3, 2)[:2]}
    quality = compare(before, {"sentence_embedding": [[3, 4], [-9, 0]], "last_hidden_state": np.zeros((2, 3, 2))})
    assert (quality.loss.value, quality.drop.value) == pytest.approx((0.2, 20))
    states = normal(3, 8)
    reordered = {"last_hidden_state": states}, {"last_hidden_state": states[:, ::-1]}
    assert compare(*reordered).drop.value == pytest.approx(0, abs=1e-6)
    assert compare(*reordered, asked="embeddings-cls").drop.value > 50


def test_a_regressions_error_is_relative_to_its_spread_and_not_its_offset():
    before = np.array([[999.0], [1001.0]])
    assert compare({"y": before}, {"y": before + 0.25}).drop.value == 25


def test_ranking_counts_only_the_order_within_a_query():
    before, queries = {"score": [[3], [2], [1], [5], [4]]}, np.array([0, 0, 0, 1, 1])
    assert compare(before, {"score": [[9], [8], [7], [1], [0]]}, queries=queries).drop.value == 0
    swapped = compare(before, {"score": [[3], [1], [2], [5], [4]]}, queries=queries)
    assert swapped.drop.value == pytest.approx(100 * (1 / 3 + 0) / 2)
    assert compare({"y": [[3, 2, 1]]}, {"y": [[2, 3, 1]]}, asked="ranking").drop.value == pytest.approx(100 / 3)
    with pytest.raises(InputError, match="--query-column"):
        compare(before, asked="ranking")


def detector(layout, scale=640, scores=1.0, shift=0.0):
    """Each image has two objects, each found twice, among 60 candidates."""
    rng = np.random.default_rng(0)
    centres, sizes = rng.uniform(0.2, 0.8, (COUNT, 60, 2)), np.full((COUNT, 60, 2), 0.1)
    centres[:, 2:4] = centres[:, :2] + 0.002
    found = rng.uniform(0, 0.02, (COUNT, 60, 3))
    found[:, [0, 1, 2, 3], [0, 1, 0, 1]] = 0.9, 0.8, 0.7, 0.6
    centres, found = centres + shift, found * scores
    boxes, corners = (
        scale * np.concatenate(x, 2) for x in ([centres, sizes], [centres - sizes / 2, centres + sizes / 2])
    )
    best, classes = found.max(2, keepdims=True), found.argmax(2)[..., None]
    return {
        "channels first": {"output0": np.concatenate([boxes, found], 2).swapaxes(1, 2)},
        "objectness": {"output": np.concatenate([boxes, best, np.eye(3)[classes[..., 0]]], 2)},
        "selected": {"output": np.concatenate([corners, best, classes], 2)},
        "apart": {"boxes": corners, "scores": best[..., 0], "labels": classes[..., 0]},
        "logits": {"logits": np.log((found + 1e-9) / (1 - found)), "pred_boxes": boxes / scale},
    }[layout]


@pytest.mark.parametrize("layout", ["channels first", "objectness", "selected", "apart", "logits"])
def test_a_detector_is_judged_by_its_boxes_so_zero_scores_lose_them_all(layout):
    before = detector(layout)
    assert compare(before).metric == "detection"
    assert compare(before, detector(layout, scores=0.98, shift=0.003)).holds(0)
    assert compare(before, detector(layout, shift=0.5)).drop.value == 100
    assert compare(before, detector(layout, scores=0)).drop.value == 100


def test_a_detector_that_gives_any_number_of_boxes_is_dead_if_it_gives_none():
    def found(count):
        corners = np.float32([[0, 0, 50, 50], [100, 100, 200, 200], [300, 0, 400, 80]])
        return [corners[:count], np.arange(count), np.full(count, 0.9, np.float32)]

    names, originals, truth = ["boxes", "labels", "scores"], list(map(found, (0, 3, 1, 2))), truth_of(4)
    metric = choose_metric(names, originals, truth, originals[0])
    assert metric.compare(originals, [[x[::-1] for x in answer] for answer in originals], truth).holds(0)
    assert metric.compare(originals, [found(0)] * 4, truth).drop.value == 100
    with pytest.raises(InputError, match="detects nothing"):
        choose_metric(names, [found(0)] * 4, truth, found(0))


def test_zero_scores_are_caught_where_they_hardly_change_the_tensor():
    before, dead = detector("channels first"), detector("channels first", scores=0)
    assert np.square(before["output0"] - dead["output0"]).sum() < 1e-4 * np.square(before["output0"]).sum()
    assert all(compare(before, dead, asked=name).drop.value > 50 for name in (None, "regression"))
    faint = detector("channels first", scores=0.1)  # no box reaches the usual threshold
    assert compare(faint, dead).drop.value == 100
    with pytest.raises(InputError, match="detects nothing"):
        compare(dead)


def test_unmatched_boxes_are_counted_among_those_of_both_models():
    before = detector("channels first", scale=1)
    after = {"output0": before["output0"] * np.array([1, 1, 1, 1, 1, 0, 1])[:, None]}
    assert compare(before, after, asked="detection").drop.value == pytest.approx(100 / 3)  # 1 of 2 + 1 boxes


RAGGED = [1000 * np.arange(3) + normal(length, 3)[0] for length in range(20, 30)]
BOX_AND_SCORE = np.concatenate([300 + 90 * normal(4), expit(normal(1))], 1)
TASKS = {
    "logits": ({"logits": normal(5)}, {}, "classes"),
    "probabilities": ({"y": softmax(normal(5), 1)}, {}, "classes"),
    "labelled": ({"y": normal(5)}, {"labels": normal(5).argmax(1)}, "classes"),
    "decisive": ({"y": 9 * normal(5)}, {}, "classes"),
    "two heads": ({"a_logits": normal(5), "b_logits": normal(2)}, {}, "classes"),
    "tokens": ({"logits": normal(6, 5)}, {}, "tokens"),
    "decoder": ({"logits": normal(6, 5), "present.0.key": normal(2, 6, 3)}, {}, "tokens"),
    "single logit": ({"logits": normal(1)}, {}, "regression"),
    "labelled logit": ({"logits": normal(1)}, {"labels": normal() > 0}, "binary"),
    "labelled probability": ({"y": expit(normal(1))}, {"labels": np.sign(normal())}, "binary"),
    "multi-label": ({"logits": normal(4)}, {"labels": normal(4) > 0}, "binary"),
    "sigmoids": ({"scores": expit(normal(4))}, {}, "regression"),
    "prices": ({"y": 500 * normal(3)}, {}, "regression"),
    "targets": ({"y": 9 * normal(3)}, {"labels": 9 * normal(3)}, "regression"),
    "ragged": ({"y": RAGGED}, {}, "regression"),
    "maps": ({"y": normal(2, 4, 4)}, {}, "regression"),
    "queries": ({"logits": normal(1)}, {"queries": np.arange(COUNT) // 4}, "ranking"),
    "named embedding": ({"image_embeds": 50 + normal(16)}, {}, "embeddings"),
    "unit vectors": ({"y": unit(normal(16))}, {}, "embeddings"),
    "states": ({"last_hidden_state": normal(6, 16)}, {}, "embeddings"),
}


@pytest.mark.parametrize("task", TASKS)
def test_the_task_is_recognised_and_only_living_models_pass(task):
    before, known, metric = TASKS[task]
    nearly = {name: [x * (1 + 1e-7) for x in rows] for name, rows in before.items()}
    quality = compare(before, nearly, **known)
    assert (quality.metric, quality.holds(1)) == (metric, True)
    for name, rows in list(before.items())[:1]:
        mean = np.concatenate([x.reshape(-1, x.shape[-1]) for x in rows]).mean(0)
        for constant in (mean, 0, np.nan):
            dead = compare(before, {name: [np.zeros_like(x) + constant for x in rows]}, **known)
            assert not dead.holds(10)
            assert math.isfinite(dead.loss.value)


def test_one_dead_score_beside_one_box_is_a_large_error():
    assert compare({"y": BOX_AND_SCORE}, {"y": BOX_AND_SCORE * [1, 1, 1, 1, 0]}).drop.value > 50


@pytest.mark.parametrize("width", [1, 2])
def test_always_naming_the_common_class_fails_though_it_costs_half_a_point(width):
    labels = np.arange(200) == 0
    before = np.where(labels[:, None], [-4, 4], [4, -4])[:, -width:]
    quality = compare({"logits": before}, {"logits": before[[1] * 200]}, labels)
    assert (quality.drop.value, quality.holds(1)) == (0.5, False)


@pytest.mark.parametrize(
    ("width", "asked", "cause"),
    [(1, "classes", "A single logit is not class scores"), (1, "embeddings", "not fit"), (5, "detection", "not fit")],
)
def test_a_named_metric_that_does_not_fit_is_refused(width, asked, cause):
    with pytest.raises(InputError, match=cause):
        compare({"logits": normal(width)}, asked=asked)


def test_a_users_function_gives_the_drop_but_cannot_pass_a_dead_model():
    before, after = {"y": normal(1)}, {"y": np.zeros((COUNT, 1))}
    originals, truth = answers_of(before), truth_of(COUNT, [2] * COUNT)

    def applied(function, answers):
        return CustomDrop("mine", function, ["y"]).applied(compare(before, after), originals, answers, truth)

    quality = applied(lambda old, new, labels: new[0]["y"].item() + labels[0] / 8, answers_of(after))
    assert (quality.drop.value, quality.drop_name, quality.holds(1)) == (0.25, "points of mine", False)
    with pytest.raises(InputError, match="gives 93 for the original itself"):
        applied(lambda *_: 93, originals)
    with pytest.raises(InputError, match=r"mine failed \(KeyError"):
        applied(lambda old, *_: old[0]["z"], originals)
