"""Prediction without torch gives what the torch networks give, whatever the settings and the weights.

Every setting is drawn from its declaration, so a new one is compared from the day that it is declared.
"""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import assume, given, note
from hypothesis import strategies as st
from scipy import sparse

from dgl_textssl import TextSSLClassifier
from dgl_textssl._native import cpu_module
from dgl_textssl._tensors import weights_of
from dgl_textssl.classifiers.common.calibration import Calibration
from dgl_textssl.classifiers.common.samples import Sample
from dgl_textssl.classifiers.common.settings import PRESETS, SETTINGS, Settings
from dgl_textssl.classifiers.hgat.forward import forward
from dgl_textssl.classifiers.hgat.graph import DOCUMENT, ENTITY, TOPIC, CorpusGraph, Features
from dgl_textssl.classifiers.hgat.network import HGAT
from dgl_textssl.classifiers.hgat.train import GraphOnDevice
from dgl_textssl.classifiers.textssl import linear
from dgl_textssl.classifiers.textssl import predictor as textssl_predictor
from dgl_textssl.classifiers.textssl.predictor import build_network
from dgl_textssl.graphs import sparse as own_sparse
from dgl_textssl.graphs.sparse import Csr
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Encoder, Tokenizer
from tests.classifiers.corpora import FILLER, QUICK, TOPICS, corpus, write_vectors

pytestmark = pytest.mark.skipif(cpu_module() is None, reason="without the CPU kernels there is only the torch path")

# These name files, so no value follows from the declaration. The tests supply each kind of what they load.
SOURCES = {"vectors", "encoder", "entities"}
WORDS = [*FILLER, *(word for words in TOPICS.values() for word in words), "petroleum", "unheard", "the"]


def values(name):
    setting = SETTINGS[name]
    if setting.choices:
        return st.sampled_from(setting.choices)
    if setting.kind is bool:
        return st.booleans()
    if setting.kind is int:
        return st.integers(int(setting.low), int(min(setting.high, setting.low + 3)))
    assert setting.kind is float, f"{name} has no range to draw from. Vary what it loads here, and add it to SOURCES."
    steps = [setting.low + share * (min(setting.high, 2) - setting.low) for share in (0.5, 0.05, 0.3, 0.8, 0, 1)]
    return st.sampled_from([value for value in steps if value not in setting.exclusive])


def settings_of(model):
    drawn = {name: values(name) for name in PRESETS[model]["default"] if name not in SOURCES}
    return st.fixed_dictionaries(drawn).map(lambda changes: Settings(PRESETS[model]["default"] | changes))


def shaken(network, rng):
    """No weight keeps the 0 or 1 with which it starts, so none can be forgotten unseen."""
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if not name.endswith(("salt", "skip_from")):
                tensor.add_(torch.tensor(rng.normal(0, 0.2, tensor.shape)).float())
    return network.eval()


def assert_same_probabilities(found, expected):
    for calibration in Calibration({"graph": 1.0}), Calibration({"graph": 1.0}, thresholds=[0.5]):
        both = [calibration.probabilities({"graph": logits}) for logits in (found, expected)]
        np.testing.assert_allclose(*both, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Gives a predictor that learned its word vectors, or one that read them. Hypothesis would print a list in full."""
    sources = "none", write_vectors(tmp_path_factory.mktemp("vectors") / "words.txt")
    options = QUICK | {"epochs": 1, "linear": False, "cv": 0, "device": "cpu"}
    models = [TextSSLClassifier(**options | {"vectors": source}).fit(*corpus(30)) for source in sources]
    return lambda number: models[number].predictor_


@pytest.fixture(scope="module")
def encoders(tiny_bert):
    return [None, Encoder(tiny_bert)]


def random_text(rng):
    sentences = np.array_split(rng.choice(WORDS, rng.integers(0, 16)), rng.integers(1, 7))
    return " ".join(" ".join(words).capitalize() + "." for words in sentences if len(words))


@given(settings_of("textssl"), st.booleans(), st.integers(0, 1), st.integers(0, 1), st.integers(0, 2**32 - 1))
def test_textssl_has_the_same_edges_and_probabilities(fitted, encoders, settings, pairs, source, context, seed):
    note(dict(settings))
    rng, base = np.random.default_rng(seed), fitted(source)
    settings |= {"hidden": 5 * settings.hidden + 1, "backend": "auto", "temperature": max(settings.temperature, 0.01)}
    if settings.k:  # a random graph is the sampler's control
        settings |= {"graph": settings.graph.replace("random", "learned")}
    torch.manual_seed(seed)
    network = shaken(build_network(settings, 3, base.lexicon, encoders[context], pairs), rng)
    for name, tensor in network.state_dict().items():
        if name.endswith("skip_from"):
            tensor.fill_(rng.choice([6, 4096]))  # both samplers
    predictor = dataclasses.replace(
        base, settings=settings, weights=weights_of(network), encoder=encoders[context], pairs=pairs
    )
    samples = [Sample(tuple(random_text(rng) for _ in range(1 + pairs))) for _ in range(4)]
    tokens = predictor.tokens(samples)

    with torch.no_grad():
        expected = predictor.documents(samples, tokens).run(predictor.network, np.arange(len(samples)))
    found = predictor.run(*predictor.graphs(samples, tokens), edges=True)
    for layer, (edges, score) in enumerate(expected.choices, 1):
        ours = np.array([edge[1:] for edge in found["edges"] if edge[0] == layer]).reshape(-1, 3)
        np.testing.assert_array_equal(ours[:, 0], edges.dst)
        np.testing.assert_allclose(ours[:, 2], score, atol=1e-4)
        swapped = np.flatnonzero(ours[:, 1] != edges.src.numpy())
        if len(swapped):  # only top-k may, between sources that tie, where rounding decides
            assert settings.k
            np.testing.assert_allclose(ours[swapped, 2], score[swapped], rtol=1e-4)
            assume(set(map(tuple, ours[:, :2])) == set(zip(edges.dst.tolist(), edges.src.tolist(), strict=True)))
    np.testing.assert_allclose(found["documents"], expected.documents, atol=1e-4, rtol=1e-3)
    assert not predictor.uses_torch
    assert_same_probabilities(predictor.logits(samples)["graph"], expected.logits.numpy())


@pytest.mark.parametrize("instructions", cpu_module().instruction_sets() if cpu_module() else [])
@pytest.mark.parametrize("pairs", [False, True])
def test_a_large_batch_is_as_on_torch_and_as_each_text_alone(fitted, instructions, pairs, monkeypatch):
    """Several blocks of nodes on several threads, with whole tiles of the products and the rest of a row."""
    settings, base = fitted(0).settings | {"hidden": 100}, fitted(0)
    torch.manual_seed(0)
    network = build_network(settings, 3, base.lexicon, None, pairs).eval()
    predictor = dataclasses.replace(base, settings=settings, weights=weights_of(network), pairs=pairs)
    samples = [Sample((text,) * (1 + pairs)) for text in corpus(40, seed=2)[0]]
    expected = predictor.documents(samples, predictor.tokens(samples)).collect(network, np.arange(40), "logits")
    monkeypatch.setattr(textssl_predictor, "cpu_threads", lambda: 3)
    cpu_module().use_instruction_set(instructions)
    try:
        together = predictor.logits(samples)["graph"]
        alone = [predictor.logits([sample])["graph"][0] for sample in samples]
    finally:
        cpu_module().use_instruction_set(cpu_module().instruction_sets()[0])
    np.testing.assert_allclose(together, expected, atol=1e-6)
    np.testing.assert_array_equal(together, alone)


def test_the_torch_backend_is_used_where_it_is_asked_for(fitted):
    texts, usual = corpus(6, seed=1)[0], fitted(1)
    asked = dataclasses.replace(usual, settings=usual.settings | {"backend": "torch"})
    np.testing.assert_allclose(asked.predict_proba(texts), usual.predict_proba(texts), atol=1e-5)
    assert vars(asked)["network"].first.backend == "torch"


def random_matrix(rng, rows, columns):
    return sparse.csr_matrix(rng.random((rows, columns), np.float32) * (rng.random((rows, columns)) < 0.4))


@given(settings_of("hgat"), st.integers(0, 3), st.integers(0, 2**32 - 1))
def test_hgat_answers_for_a_new_text_as_for_a_validation_text(settings, topics, seed):
    note(dict(settings))
    rng, members, texts = np.random.default_rng(seed), 6, 10
    sizes = {DOCUMENT: members, TOPIC: topics, ENTITY: 5, "column shop": 2}
    links = {name: random_matrix(rng, texts, size) for name, size in sizes.items()}
    counts = sizes | {DOCUMENT: texts}
    features = {name: Features.of(random_matrix(rng, n, 4), rng.normal(size=(n, 2))) for name, n in counts.items()}
    near = sparse.hstack([links[DOCUMENT], sparse.csr_matrix((texts, texts - members))], "csr")
    whole = CorpusGraph(features, links | {DOCUMENT: near}, random_matrix(rng, 5, 5), members)
    graph, new = GraphOnDevice(whole, settings.layers, torch.device("cpu")), np.arange(members, texts)
    torch.manual_seed(seed)
    network = shaken(HGAT(dict.fromkeys(sizes, 6), 3, settings), rng)

    with torch.no_grad():
        expected = network(graph.receptive_field(new)).numpy()
    own_links = {name: Csr.like(part[new]) for name, part in links.items()}
    cache = graph.cache(network, np.arange(members))
    found = forward(weights_of(network), settings, cache, features[DOCUMENT][new], own_links)
    assert_same_probabilities(found.logits, expected)


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_the_linear_path_is_the_same_without_the_kernels(seed, dense):
    rng = np.random.default_rng(seed)
    tokens = Tokens.of([" ".join(random_text(rng) for _ in range(2)) for _ in range(12)], Tokenizer())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear, "MAX_WEIGHTS", 10**6 if dense else 30)
        path = linear.LinearPath.fit(tokens, np.arange(8), np.arange(12) % 3, 3, None)
        assert isinstance(path.weight, np.ndarray) == dense
        native = path.logits(tokens)
        for module in linear, own_sparse:
            patch.setattr(module, "cpu_module", lambda: None)
        np.testing.assert_allclose(native, path.logits(tokens), atol=1e-5)


@pytest.mark.parametrize("indices", [[0, 3], [-1, 0]])
def test_the_product_refuses_a_column_that_is_not_there(indices):
    with pytest.raises(ValueError, match="names a column"):
        Csr(np.ones(2), np.array(indices), np.array([0, 2]), (1, 3)) @ np.ones((3, 2))
