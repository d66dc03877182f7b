from importlib import import_module

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_textssl import HGATClassifier, TextSSLClassifier, suggest
from dgl_textssl.classifiers.common.settings import SMALL_ENCODER
from dgl_textssl.errors import InputError
from tests.classifiers.short_texts import QUICK, few_labels, text_about


class Angles:
    """An encoder for texts that are an angle in degrees."""

    def __init__(self, *_):
        pass

    def compact(self):
        return self

    def text_features(self, texts, *_, cache):
        angles = np.radians([float(text or 0) for text in texts])
        return np.float32([np.cos(angles), np.sin(angles)]).T


@pytest.mark.parametrize(("device", "opened"), [("auto", ()), ("cuda", ("cuda",))])
def test_the_default_encoder_leaves_the_cpu_only_if_asked(device, opened, monkeypatch):
    typical, seen = import_module("dgl_textssl.classifiers.typical"), []
    monkeypatch.setattr(typical, "resolve_device", lambda name: "cuda")
    monkeypatch.setattr(Angles, "__init__", lambda self, name, *where: seen.append(where))
    suggest(["10", "20"], rows=1, encoder=SMALL_ENCODER, device=device)
    assert seen == [opened]


@pytest.fixture(autouse=True, scope="module")
def angles():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_module("dgl_textssl.classifiers.typical"), "Encoder", Angles)
        yield


def test_without_labels_each_cluster_gets_one_and_the_largest_comes_first():
    texts = [str(start + i / 2) for start, size in ((0, 15), (120, 60), (240, 30)) for i in range(size)]
    assert [float(texts[i]) // 120 for i in suggest(texts, rows=3)] == [1, 2, 0]


def test_with_labels_they_lie_at_each_border_between_the_classes():
    labels = [{90: "up", 270: "down"}.get(angle) for angle in range(360)]
    chosen = np.radians(suggest(list(map(str, range(360))), labels, 2))
    assert sorted(np.cos(chosen)) == pytest.approx([-1, 1], abs=0.1)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "10", " 10 ", "50", "90", "170", "260"]),
            st.sampled_from([None, None, None, "a", "b", ["a", "b"]]),
        )
    ),
    st.integers(1, 6),
)
def test_no_blank_labelled_or_repeated_text_is_suggested(rows, count):
    texts, labels = [text for text, _ in rows], [label for _, label in rows]
    free = {text.strip() for text in texts} - {text.strip() for text, label in rows if label} - {""}
    if not free:
        with pytest.raises(InputError, match="Every text has a label"):
            suggest(texts, labels, count)
        return
    chosen = [texts[i].strip() for i in suggest(texts, labels, count)]
    assert len(chosen) == len(set(chosen) & free) == min(count, len(free))


def test_hgats_names_for_encoders_and_devices_apply():
    texts = ["oil prices", "oil wells", "wheat mill"]
    assert suggest(texts, rows=2, encoder="words") == suggest(texts, rows=2, encoder="none")
    with pytest.raises(InputError, match="device"):
        suggest(texts, encoder="none", device="quick")


@pytest.mark.parametrize("rows", [0, 2.5, 10**6])
def test_rows_must_be_a_sensible_number(rows):
    with pytest.raises(InputError, match="rows must be a whole number"):
        suggest(["1", "2"], rows=rows)


@pytest.fixture(scope="module", params=["textssl", "hgat"])
def model(request):
    texts = few_labels(90)[0]
    labels = [text[:4] for text in texts]
    if request.param == "hgat":
        return HGATClassifier(**QUICK, cv=0).fit(texts, labels)
    return TextSSLClassifier(vectors="none", epochs=2, hidden=8, cv=0, random_state=0).fit(texts, labels)


def test_a_model_suggests_each_new_class_and_what_lies_between_the_old_ones(model, tmp_path):
    rng = np.random.default_rng(0)
    texts = few_labels(150, seed=1)[0] + [f"tea1x tea2x tea3x tea4x tea{i}x" for i in range(5, 25)]
    texts += ["gold0x gold1x", text_about(rng, "crude", "grain", "ship")]
    chosen = suggest(texts, rows=8, using=model)
    assert {170, 171} < set(chosen) and set(chosen) & set(range(150, 170))
    model.save(tmp_path / "model")
    assert suggest(texts, rows=8, using=tmp_path / "model") == suggest(texts, rows=8, using=model.predictor_) == chosen


def test_a_model_with_the_sentence_part_suggests_too(tiny_bert):
    model = TextSSLClassifier(vectors=f"hf:{tiny_bert}", sentence_vectors=True, epochs=1, hidden=4, cv=0)
    assert sorted(suggest(["oil", "wheat"], using=model.fit(["oil rose", "wheat fell"], ["crude", "grain"]))) == [0, 1]


def test_a_model_suggests_no_text_whose_label_is_known(model):
    assert suggest([*few_labels(90)[0], "oil", "tea"], [None] * 90 + ["crude", None], using=model) == [91]


def test_a_model_must_be_fitted_and_brings_its_own_encoder_and_device(model):
    for options, message in [
        ({"using": HGATClassifier()}, "takes a fitted model"),
        ({"using": model, "encoder": "none"}, "its own encoder"),
        ({"using": model, "device": "cpu"}, "its own device"),
    ]:
        with pytest.raises(InputError, match=message):
            suggest(["oil"], **options)
