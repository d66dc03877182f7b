import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from dgl_textssl.classifiers.common.calibration import calibrate
from dgl_textssl.classifiers.common.metrics import calibration_error, coverage, scores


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
