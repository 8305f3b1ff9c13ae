"""Each metric, how it is recognised, and that none passes a dead model."""

import math

import numpy as np
import onnx
import pytest
from scipy.special import expit, softmax

from graphpress.data.samples import GroundTruth
from graphpress.errors import InputError
from graphpress.families.decoder import Decoder
from graphpress.metrics.choosing import choose_readings
from graphpress.metrics.custom import CustomDrop
from graphpress.metrics.metric import Comparison
from graphpress.metrics.outputs import OutputInfo, describe_outputs

COUNT = 40


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((COUNT, *shape))


def answers_of(outputs):
    """From a sequence of samples per output."""
    rows = zip(*outputs.values(), strict=True)
    return [[np.asarray(x, np.float32)[None] for x in row] for row in rows]


def truth_of(count, labels=None, queries=None):
    return GroundTruth(count, None if labels is None else list(map(np.asarray, labels)), queries)


def compare_answers(names, originals, answers, labels=None, queries=None, asked=None, **known):
    truth = truth_of(len(originals), labels, queries)
    readings = choose_readings(OutputInfo(tuple(names), **known), originals, truth, originals[0], asked)
    return readings.compare(Comparison(originals, answers, truth, len(originals)))


def compare(before, after=None, labels=None, **more):
    return compare_answers(before, answers_of(before), answers_of(before | (after or {})), labels, **more)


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
    quality = compare(before, {"sentence_embedding": [[3, 4], [-9, 0]]}, asked="embeddings").readings[0]
    assert (quality.loss.value, quality.drop.value) == pytest.approx((0.2, 20))
    states = normal(3, 8)
    reordered = {"last_hidden_state": states}, {"last_hidden_state": states[:, ::-1]}
    assert compare(*reordered, asked="embeddings").drop.value == pytest.approx(0, abs=1e-6)
    assert compare(*reordered).drop.value > 50  # nothing says that its user takes the mean
    assert compare(*reordered, asked="embeddings-cls").drop.value > 50


def test_vectors_that_only_a_name_calls_embeddings_keep_their_length():
    before, after = {"pooler_output": normal(16)}, {"pooler_output": 1.5 * normal(16)}
    assert (compare(before, after).holds(10), compare(before, after, asked="embeddings").holds(1e-6)) == (False, True)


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


def test_no_swap_in_a_few_queries_leaves_the_interval_open():
    scores = {"score": np.random.default_rng(0).standard_normal((60, 1))}
    drop = compare(scores, scores, queries=np.repeat(np.arange(15), 4)).drop
    assert (drop.value, drop.low) == (0, 0)
    assert drop.high == pytest.approx(4.1, abs=0.1)  # Wilson's limit for none of 90 pairs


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
    assert compare(before, detector(layout, scores=0.98, shift=0.003)).drop.value == 0
    assert compare(before, detector(layout, shift=0.5)).drop.value == 100
    assert compare(before, detector(layout, scores=0)).drop.value == 100


def test_a_detector_that_gives_any_number_of_boxes_is_dead_if_it_gives_none():
    def found(count):
        corners = np.float32([[0, 0, 50, 50], [100, 100, 200, 200], [300, 0, 400, 80]])
        return [corners[:count], np.arange(count), np.full(count, 0.9, np.float32)]

    names, originals = ["boxes", "labels", "scores"], list(map(found, (0, 3, 1, 2)))
    assert compare_answers(names, originals, [[x[::-1] for x in answer] for answer in originals]).drop.value == 0
    assert compare_answers(names, originals, [found(0)] * 4).drop.value == 100
    with pytest.raises(InputError, match="detects nothing"):
        compare_answers(names, [found(0)] * 4, [found(0)] * 4)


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
    "decisive, but unnamed": ({"y": 9 * normal(5)}, {}, "regression"),
    "log-probabilities": ({"y": np.log(softmax(normal(5), 1))}, {}, "classes"),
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


def test_a_run_with_no_budget_does_not_give_up_a_rare_class():
    labels = np.arange(400) % 100 == 0
    before = np.where(labels, 4.0, -9.0)[:, None]
    halved = compare(
        {"logit": before}, {"logit": np.where(np.arange(400)[:, None] < 200, before.clip(max=-1), before)}, labels
    )
    assert (halved.loss.value < 0.03, halved.dead, halved.default_share > 1) == (True, False, True)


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


@pytest.mark.parametrize("name", ["pooler_output", "days_past_due", "present.0.key", "features", "extra_logits"])
def test_no_name_excuses_an_output(name):
    before = {"logits": 3 * normal(5), name: normal(8, seed=1)}
    quality = compare(before, {name: normal(8, seed=1) + 0.8 * normal(8, seed=2)}, before["logits"].argmax(1))
    assert (quality.metric, quality.outputs, quality.accuracy.value) == ("classes", (name,), 100)
    assert quality.drop.value > 10
    assert quality.drop_name.endswith(f" in {name}")


def test_only_what_is_fed_back_is_a_cache():
    assert Decoder().fed_back(
        ["past_values", "past_key_values.0.key"], ["present_values", "present.0.key", "present.1.key"]
    ) == {"past_key_values.0.key": "present.0.key"}
    before = {"logits": normal(6, 5), "present.0.key": normal(2, 6, 3)}
    assert compare(before, {"present.0.key": 0 * normal(2, 6, 3)}, caches=frozenset(["present.0.key"])).holds(0)


@pytest.mark.parametrize("shape", [(4, 8), (8, 4), (3, 6, 5), (200,), (40, 2, 2)])
def test_a_channel_in_a_small_unit_has_its_own_scale_on_any_axis(shape):
    for axis, size in enumerate(shape, 1):
        units = np.geomspace(1e3, 1e-3, size).reshape(-1, *[1] * (len(shape) - axis))
        before = normal(*shape) * units
        after = before + 0.5 * normal(*shape, seed=1) * np.where(units == units.min(), units, 0)
        assert 40 < compare({"y": before}, {"y": after}).drop.value < 70


def test_channels_that_are_nearly_always_silent_do_not_decide():
    rng = np.random.default_rng(0)
    before = np.c_[rng.standard_normal((400, 90)), 0.3 * (rng.random((400, 10)) < 0.005)]
    assert compare({"y": before}, {"y": before + 1e-3}).drop.value < 0.4


def test_a_small_quantity_that_is_seldom_active_still_counts():
    rng = np.random.default_rng(0)
    before = np.c_[1000 * rng.standard_normal((400, 39)), rng.random((400, 1)) < 0.03]
    assert compare({"y": before}, {"y": before * (np.arange(40) < 39)}).drop.value > 10


@pytest.mark.parametrize("name", ["logits", "y"])
@pytest.mark.parametrize("fill", [-1e4, -1e9])
def test_the_value_that_rules_scores_out_hides_nothing(name, fill):
    legal = (normal(9, seed=2) > 0) | (np.arange(9) < 2)
    quality = compare({name: np.where(legal, normal(9), fill)}, {name: np.where(legal, normal(9, seed=1), fill)})
    assert (quality.metric, quality.drop.value > 40) == ("classes" if name == "logits" else "regression", True)


def test_a_masks_background_and_absent_tags_are_no_evidence():
    before = np.arange(COUNT * 200).reshape(COUNT, 200) % 100 == 0
    after = before & (np.arange(200) < 100)
    assert compare({"mask": before}, {"mask": after}, chosen=frozenset(["mask"])).drop.value == pytest.approx(100 / 3)
    assert not compare({"logits": 9.0 * before - 8}, {"logits": 9.0 * after - 8 + 7 * (before & ~after)}).holds(10)


@pytest.mark.parametrize("name", ["detrended", "bbox", "scores"])
def test_a_row_of_numbers_is_no_detector_and_no_classifier_by_a_loose_name(name):
    before = np.c_[50 + normal(4), expit(normal(1, seed=1))]
    quality = compare({name: before}, {name: before + np.array([1, 0, 0, 0, 0])})
    assert (quality.metric, quality.drop.value > 50) == ("regression", True)


def test_labels_that_a_constant_would_get_right_make_no_classifier():
    before = np.array([30, 10]) + normal(2)
    assert compare({"y": before}, {"y": before + 100}, np.arange(COUNT) % 5 == 0).drop.value > 100


def test_probabilities_must_still_sum_to_one():
    assert compare({"y": softmax(normal(5), 1)}, {"y": 0.01 * softmax(normal(5), 1)}).drop.value == 100


def test_sequences_empty_outputs_and_single_vectors_are_read():
    def answer(seed, small=1.0):
        rng = np.random.default_rng(seed)
        parts = [1000 * rng.standard_normal((1, 32)), small * rng.standard_normal((1, 6))]
        return [parts, np.zeros((0, 5)), rng.standard_normal(64), rng.standard_normal((seed % 3, 16))]

    names, before = ["parts", "none", "embedding", "embeddings"], list(map(answer, range(COUNT)))
    assert compare_answers(names, before, list(map(answer, range(COUNT)))).holds(1e-6)
    quality = compare_answers(names, before, [answer(n, 0) for n in range(COUNT)])
    assert (quality.outputs, quality.drop.value > 90) == (("parts[1]",), True)


def test_a_bound_counts_the_pixels_of_one_sample_as_one_piece_of_evidence():
    labels = np.random.default_rng(0).integers(3, size=(COUNT, 400))
    after = np.where(np.arange(COUNT)[:, None] == 0, (labels + 1) % 3, labels)
    quality = compare({"mask": labels}, {"mask": after}, labels, chosen=frozenset(["mask"]))
    assert (quality.drop.value, quality.bound.high > 7) == (2.5, True)


@pytest.mark.parametrize("labelled", [False, True])
def test_multi_label_scores_are_judged_by_their_positives(labelled):
    tags = np.eye(300)[np.arange(2 * COUNT).reshape(COUNT, 2)].sum(1)
    before = 16 * tags - 8
    after = np.where(np.arange(300) % 4 == 0, -1, before)  # a quarter of the positives are lost
    quality = compare({"logits": before}, {"logits": after}, tags if labelled else None, asked="binary")
    assert quality.drop.value == pytest.approx(100 - 200 * 60 / 140)
    assert quality.default_share > 10


def test_unlabelled_scores_keep_their_common_level():
    before = 3 * normal(3)
    assert not compare({"logits": before}, {"logits": before + 2}).holds(10)
    assert compare({"logits": before}, {"logits": before + 2}, before.argmax(1)).holds(0.01)


def test_scores_that_are_too_unsure_cannot_hide_a_loss():
    before = 0.01 * normal(5)
    for labels in (None, before.argmax(1)):
        quality = compare({"logits": before}, {"logits": before + 0.004 * normal(5, seed=1)}, labels)
        assert quality.loss.value < 1e-4
        assert quality.default_share > 1


def test_a_zipmap_is_read_as_scores_and_its_label_must_follow_them():
    def answers(scores, shift=0):
        return [[np.array([(row.argmax() + shift) % 4 + 10]), [dict(enumerate(row))]] for row in softmax(scores, 1)]

    known, before = {"chosen": frozenset(["label"])}, answers(3 * normal(4))
    quality = compare_answers(["label", "map"], before, answers(3 * normal(4) + normal(4, seed=1)), **known)
    assert (quality.metric, quality.outputs, quality.readings[1].drop.value) == ("classes", ("map",), 0)
    assert quality.loss.value > 0.05
    assert compare_answers(["label", "map"], before, answers(3 * normal(4), 1), **known).drop.value == 100


def test_chosen_classes_are_counted_and_not_subtracted():
    before = np.random.default_rng(0).integers(19, size=(COUNT, 10))
    after = np.where(np.arange(10) == 0, before + 1, before)
    assert compare({"mask": before}, {"mask": after}, chosen=frozenset(["mask"])).drop.value == pytest.approx(10)


def test_the_operators_say_which_outputs_are_classes():
    graph = onnx.parser.parse_graph("""g (float[n, 4] x) => (float[n] a, int64[n] b, float[n, 4] c)
        <int64[4] names = {7, 8, 9, 3}> {
        best = ArgMax<axis = 1, keepdims = 0>(x)  a = Cast<to = 1>(best)
        b = Gather(names, best)  c = Gather(x, best) }""")
    assert describe_outputs(graph).chosen == {"a", "b"}


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("form", [np.log, np.asarray])
def test_a_background_class_is_no_object(place, form):
    def outputs(scale):
        apart = detector("logits", scores=scale)
        found = expit(apart["logits"])
        scores = np.insert(found, place, 1 - found.sum(2), axis=2)
        return {"scores": form(scores), "boxes": apart["pred_boxes"]}

    assert compare(outputs(1), outputs(0.98)).drop.value == 0
    assert compare(outputs(1), outputs(0.01)).drop.value == 100


@pytest.mark.parametrize(
    "order", ["image box class score", "box score class", "class score box", "image class score box"]
)
def test_rows_of_selected_boxes_are_matched_whatever_their_order(order):
    def rows(seed, skip=0):
        rng, count = np.random.default_rng(seed), 2 + seed % 3
        corner = 100 * np.arange(count)[:, None] + rng.uniform(0, 20, (count, 2))
        columns = {"image": np.zeros((count, 1)), "box": np.c_[corner, corner + 50]}
        columns |= {"class": rng.integers(3, size=(count, 1)), "score": rng.uniform(0.5, 1, (count, 1))}
        return [np.concatenate([columns[name] for name in order.split()], 1, dtype=np.float32)[skip:]]

    quality = compare_answers(["y"], [rows(n) for n in range(12)], [rows(n, skip=1) for n in range(12)])
    assert (quality.metric, quality.drop.value) == ("detection", pytest.approx(100 * 12 / (36 + 24)))


def test_keypoints_and_masks_count_at_the_boxes_that_are_found():
    points = 100 * normal(6, 60)
    before = {"output0": np.concatenate([detector("channels first")["output0"], points], 1)}
    elsewhere, there = before["output0"].copy(), before["output0"].copy()
    elsewhere[:, 8, 10:], there[:, 8, :2] = 0, 0
    assert compare(before, {"output0": elsewhere}).drop.value == 0
    assert (compare(before).metric, compare(before, {"output0": there}).drop.value > 50) == ("detection", True)
    masked = detector("apart") | {"masks": expit(normal(60, 1, 4, 4))}
    assert compare(masked, {name: x[:, ::-1] for name, x in masked.items()}).drop.value == 0
    assert compare(masked, {"masks": 1 - masked["masks"]}).drop.value > 50


def test_positive_numbers_beside_a_share_are_no_detector():
    prices = np.concatenate([100 + 10 * normal(48, 4), expit(normal(48, 1, seed=1))], 2)
    assert compare({"forecast": prices}).metric == "regression"


def noisy_classifier(seed, count, noise, factor=1.0):
    """Calibrated logits, a noisy copy, and labels."""
    rng = np.random.default_rng(seed)
    logits = 3 * rng.standard_normal((count, 10))
    return (
        logits,
        factor * (logits + noise * rng.standard_normal((count, 10))),
        (logits + rng.gumbel(size=(count, 10))).argmax(1),
    )


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("count", [30, 120])
@pytest.mark.slow
def test_the_bound_holds_in_19_draws_of_20_and_is_not_idle(labelled, count):
    before, after, labels = noisy_classifier(0, 400_000, 0.3)
    true = 100 * np.mean(before.argmax(1) != after.argmax(1))
    if labelled:
        true = 100 * (np.mean(before.argmax(1) == labels) - np.mean(after.argmax(1) == labels))
    bounds = []
    for seed in range(1, 41):
        before, after, labels = noisy_classifier(seed, count, 0.3)
        bounds.append(
            compare({"y": softmax(before, 1)}, {"y": softmax(after, 1)}, labels if labelled else None).bound.high
        )
    assert np.mean(np.array(bounds) >= true) >= 0.95
    assert np.median(bounds) < (4 if count == 30 else 2.6) * true


def test_a_factor_on_the_logits_does_not_lower_the_bound():
    plain, softer = (noisy_classifier(1, 200, 0.5, factor) for factor in (1, 0.7))
    bounds = [compare({"logits": old}, {"logits": new}, labels).bound.high for old, new, labels in (plain, softer)]
    assert bounds[0] == pytest.approx(bounds[1], rel=1e-3)


def test_too_few_samples_fail_though_no_answer_changed_and_are_told_how_many_would_do():
    before, after, _ = noisy_classifier(4, 3000, 0.17)
    same = np.flatnonzero(before.argmax(1) == after.argmax(1))[:12]
    few = compare({"y": softmax(before[same], 1)}, {"y": softmax(after[same], 1)})
    assert (few.drop.value, few.holds(8)) == (0, False)
    assert "samples would settle it" in few.fault(8)
    assert compare({"y": softmax(before, 1)}, {"y": softmax(after, 1)}).holds(8)
