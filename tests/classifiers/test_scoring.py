from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from dgl_textssl.classifiers.common.calibration import Calibration, calibrate
from dgl_textssl.classifiers.common.labels import Classes
from dgl_textssl.classifiers.common.metrics import (
    calibration_error,
    coverage,
    cut_offs,
    evaluate,
    f1_difference,
    f1_interval,
    scores,
    wilson_interval,
)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_f1_is_scikit_learns(pairs):
    true, predicted = zip(*pairs, strict=True)
    result = scores([[label] for label in true], [[label] for label in predicted])
    assert result["macro_f1"] == pytest.approx(f1_score(true, predicted, average="macro"))
    assert result["micro_f1"] == pytest.approx(result["accuracy"])


def test_scores_of_several_labels():
    result = scores([["a", "b"], ["a"], []], [["a"], ["a"], ["b"]])
    assert result["accuracy"] == 1 / 3 and result["micro_f1"] == 4 / 6 and result["macro_f1"] == 0.5
    assert result["classes"]["a"] == {"precision": 1, "recall": 1, "f1": 1, "support": 2}


def test_calibration_error():
    assert calibration_error(np.array([1.0, 1.0, 0.5, 0.5]), np.array([True, False, True, False])) == 0.25


def test_absent_labels_do_not_hide_the_calibration_error_of_the_given_ones():
    classes = Classes.restore(list(range(200)), "lists")
    model = SimpleNamespace(classes=classes, calibration=Calibration({"graph": 1}, thresholds=[0.5] * 200))
    logits = np.full((10, 200), -20.0)
    logits[:, 0] = np.log(0.95 / 0.05)
    found = evaluate(model, {"graph": logits}, [[0]] * 7 + [[1]] * 3)
    assert found["calibration_error"] == pytest.approx(0.25)
    assert found["micro_f1_interval"][0] < found["micro_f1"] < found["micro_f1_interval"][1]


def test_coverage_lists_each_level_that_changes_what_is_answered():
    levels = coverage(np.array([0.45, 0.55, 0.8999999, 0.92]), np.array([False, False, True, True]))
    assert [tuple(level.values()) for level in levels] == [(0, 1, 0.5), (0.5, 0.75, 2 / 3), (0.6, 0.5, 1)]


def test_calibration_finds_the_temperature_and_ignores_noise():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    found = calibrate({"good": 4 * logits, "noise": rng.normal(size=logits.shape)}, {"good": 1, "noise": 1}, targets)
    assert found.weights == pytest.approx({"good": 0.25, "noise": 0}, abs=0.04)


def test_a_flawless_small_validation_set_does_not_buy_certainty():
    parts = {"graph": np.eye(2)[[0, 1, 0, 1]]}
    assert calibrate(parts, {"graph": 1}, np.array([0, 1, 0, 1])).probabilities(parts).max() < 0.9


def test_a_rare_label_gets_a_lower_threshold():
    rng = np.random.default_rng(0)
    logits = rng.normal([0, -3], [6, 1], (3000, 2))
    found = calibrate({"graph": logits}, {"graph": 1}, logits + rng.logistic(size=logits.shape) > 0)
    assert found.thresholds[1] < 0.25 < found.thresholds[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_higher_cut_off_always_has_more_precision(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random((8, 4))
    present = rng.random((8, 4)) < probabilities
    levels = cut_offs(probabilities, present, present.sum())
    assert len(levels) > 1 and (np.diff([level["precision"] for level in levels]) > 0).all()


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_of_an_accuracy_is_scipys(count, share):
    right = round(share * count)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    low, high = wilson_interval(right / count, count)
    assert [low, high] == pytest.approx(expected, abs=1e-9) and 0 <= low < high <= 1
    assert not np.signbit(wilson_interval(0.0, count)[0])


def test_with_one_label_the_paired_interval_is_bonett_and_prices():
    errors = 2 * np.array([[0] * 9 + [1] * 2 + [0] * 89, [1] * 9 + [0] * 91])
    found = f1_difference(*np.stack([errors, np.full((2, 100), 2)], 1))
    fixed, broken = 10 / 102, 3 / 102
    half = 1.959964 * np.sqrt((fixed + broken - (fixed - broken) ** 2) / 102)
    assert found["difference"] == pytest.approx(0.07)
    assert found["interval"] == pytest.approx([fixed - broken - half, fixed - broken + half], abs=1e-8)


def test_with_several_labels_the_intervals_hold_the_true_f1_and_difference():
    rng = np.random.default_rng(0)
    true = rng.random((20_000, 8)) < 0.25
    given = true ^ (rng.random(true.shape) < np.array([0.1, 0.13])[:, None, None])
    ours, theirs = np.stack([(given ^ true).sum(2), given.sum(2) + true.sum(1)], 1)
    samples = rng.integers(len(true), size=(1000, 100))
    own = [f1_interval(ours[:, rows]) for rows in samples]
    paired = [f1_difference(ours[:, rows], theirs[:, rows])["interval"] for rows in samples]
    wholes = f1_score(true, given[0], average="micro"), f1_difference(ours, theirs)["difference"]
    for whole, intervals in zip(wholes, (own, paired), strict=True):
        assert 0.93 < np.mean([low < whole < high for low, high in intervals]) < 0.98
