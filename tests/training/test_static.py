"""The static step against the eager one: uncaptured, recorded and replayed on the emulator, and captured on a GPU."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_textssl import HGATClassifier, TextSSLClassifier
from dgl_textssl.classifiers.textssl import static
from dgl_textssl.classifiers.textssl.batches import Documents
from dgl_textssl.errors import InputError, TrainingError
from dgl_textssl.graphs.packed import pack
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.nn import selector
from dgl_textssl.text import Tokenizer
from dgl_textssl.training import steps
from tests.classifiers.corpora import QUICK, corpus, multilabel_corpus, write_vectors

SMALL = QUICK | {"epochs": 2, "batch_size": 7, "linear": False, "device": "cpu", "learning_rate": 0.005}


def uneven(size=40):
    texts, labels = corpus(size)
    return [" ".join([text] * (1 + i % 3 + 4 * (i == 5))) for i, text in enumerate(texts)], labels


def fit(data=None, **options):
    return TextSSLClassifier(**SMALL | options).fit(*(data or uneven()))


def assert_same_run(first, second, tolerance=1e-3):
    for ours, theirs in zip(first.history_, second.history_, strict=True):
        assert ours == pytest.approx(theirs, rel=tolerance)
    texts = corpus(9, seed=1)[0]
    np.testing.assert_allclose(first.transform(texts), second.transform(texts), atol=10 * tolerance)


@pytest.fixture
def taken(monkeypatch):
    """The kind of each step that is taken."""
    kinds = []
    for kind in "eager", "static":
        original = getattr(steps.Steps, f"_{kind}")
        monkeypatch.setattr(steps.Steps, f"_{kind}", lambda *a, k=kind, f=original: kinds.append(k) or f(*a))
    return kinds


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layers": 3, "class_weight": {"ship": 3}},
        {"layers": 1},
        {"preset": "paper"},
        {"graph": "random"},
        {"k": 2, "layers": 3},
    ],
    ids=str,
)
def test_the_static_step_learns_what_the_eager_one_does(taken, options):
    padded = fit(capture=True, **options)
    assert set(taken) == {"static"}
    taken.clear()
    assert_same_run(padded, fit(**options))
    assert set(taken) == {"eager"}


def test_with_several_labels_and_an_encoder(tiny_bert):
    assert_same_run(*(fit(multilabel_corpus(30), capture=capture, encoder=str(tiny_bert)) for capture in (True, False)))


def test_in_bf16():
    assert_same_run(fit(capture=True, precision="bf16"), fit(precision="bf16"), tolerance=0.05)


def test_the_host_reads_the_losses_only_at_its_checks(monkeypatch):
    reads, original = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self: reads.append(len(self)) or original(self))
    fit(corpus(60), capture=True, batch_size=1, epochs=1, validation_fraction=0)
    assert reads == [50, 10]


@pytest.mark.skipif(torch.__version__ < "2.4", reason="the CPU stands in for a GPU only with a fused Adam")
def test_hgats_step_does_not_wait(monkeypatch, record):
    original, graphs = steps.Steps._eager, []
    monkeypatch.setattr(torch, "from_numpy", lambda array: torch.from_dlpack(array.copy()))  # its copies do not wait

    def eager(self, rows):
        return graphs.append(record(original, self, rows)) if self.update.steps.any() else original(self, rows)

    monkeypatch.setattr(steps.Steps, "_eager", eager)
    HGATClassifier(vectors="none", epochs=2, hidden=8, topics=2, random_state=0, device="cpu").fit(*corpus(12))
    assert len(graphs) == 1


def test_the_fallback_runs_no_kernel(emulate):
    state = emulate()
    fit(corpus(6), backend="torch", epochs=1)
    assert state.launches == 0


def test_scoring_waits_once_a_batch(emulate):
    model, state = fit(epochs=1), emulate()
    model.predictor_.uses_torch = True  # as on a GPU
    model.predict(corpus(5)[0])
    assert state.waits == 1


def test_a_step_whose_edges_overflow_is_taken_again_eagerly(monkeypatch, taken):
    eager = fit()
    taken.clear()
    monkeypatch.setattr(selector, "edge_capacity", lambda nodes, *_: 130)
    assert_same_run(fit(capture=True), eager)
    assert 0 < taken.count("eager") < 12


def test_a_batch_too_large_for_any_bucket_takes_the_eager_step(monkeypatch, taken):
    monkeypatch.setattr(static, "MAX_NODES", 170)
    mixed = fit(capture=True)
    assert set(taken) == {"eager", "static"}
    assert_same_run(mixed, fit())


def test_a_document_for_the_skip_sampler_gets_it_in_both_steps():
    texts, labels = uneven()
    data = [" ".join([text] * 20) if i % 9 == 0 else text for i, text in enumerate(texts)], labels
    assert_same_run(fit(data, capture=True, epochs=1), fit(data, epochs=1))


def test_the_nan_guard_stops_a_static_run():
    with pytest.raises(TrainingError, match="stopped being finite in epoch 1"):
        fit(capture=True, learning_rate=1e30)


def test_a_static_run_resumes_to_the_same_model(monkeypatch, tmp_path):
    whole, original = fit(capture=True), steps.Steps.plan
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(steps.Steps, "plan", lambda self, *a: original(self, *a) or 1 / (1 - a[1]))
        TextSSLClassifier(**SMALL, capture=True).fit(*uneven(), checkpoint=tmp_path / "state")
    resumed = TextSSLClassifier(**SMALL, capture=True).fit(*uneven(), checkpoint=tmp_path / "state", resume=True)
    assert resumed.history_ == whole.history_


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"backend": "torch"}, "fallback"), ({"precision": "fp16"}, "fp16"), ({"threshold": 0}, "threshold")],
)
def test_settings_that_cannot_be_captured_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        fit(capture=True, **options)
    with pytest.raises(InputError, match="True or False"):
        fit(capture="yes")


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 19), max_size=4), min_size=1, max_size=8), st.sampled_from([2000, 6000, 10**9]))
def test_the_device_gathers_the_hosts_batches_from_a_whole_corpus_or_from_shards(batches, budget):
    tokens = Tokens.of(["", *uneven(19)[0]], Tokenizer())
    documents = Documents(pack(tokens), torch.arange(len(tokens.words)), pairs=False)
    batches = [np.array(rows, np.int64) for rows in batches]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(static, "CORPUS_BYTES", budget)
        source = static.StaticDocuments(None, documents, False)
    assert sum(array.nbytes for array in source.arrays.values()) <= budget + 20
    source.plan(batches, 4)
    for step in [*range(len(batches)), 0]:  # a step that is taken again may lie in an earlier shard
        expected, vectors, word, _ = documents.batch(batches[step])
        if (bucket := source.load(step)) is None:
            assert not len(word) or budget < 10**9
            continue
        found, words, *_ = source.batch(bucket, torch.tensor([step]))
        nodes, edges, graphs = len(word), len(expected.static.src), len(batches[step])
        assert found.graph_ptr.tolist() == expected.graph_ptr.tolist() + [nodes] * (4 - graphs)
        assert torch.equal(words[:nodes], vectors[word]) and torch.equal(found.group[:nodes], expected.group)
        for ours, theirs, padding in zip(found.static, expected.static, (-1, -1, 0), strict=True):
            assert ours.tolist() == theirs.tolist() + [padding] * (bucket.edges - edges)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"layers": 3}, {"precision": "bf16"}, {"k": 2}], ids=str)
def test_a_captured_run_on_a_gpu_equals_an_eager_one(tmp_path, options):
    options = options | {"device": "cuda", "vectors": write_vectors(tmp_path / "vectors.txt")}
    assert_same_run(fit(capture=True, **options), fit(capture=False, **options), tolerance=0.05)


@pytest.mark.gpu
def test_replayed_steps_on_a_gpu_do_not_wait(monkeypatch):
    original, replayed = steps.Steps.take, []

    def take(self, step, eager):
        steady = self.static.load(step) in self.graphs._graphs
        replayed.append(steady)
        torch.cuda.set_sync_debug_mode("error" if steady else "default")
        try:
            original(self, step, eager)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(steps.Steps, "take", take)
    fit(capture=True, device="cuda", epochs=5)
    assert sum(replayed) > len(replayed) / 2
