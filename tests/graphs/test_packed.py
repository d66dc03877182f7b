import random
from collections import Counter
from dataclasses import replace
from itertools import permutations
from unittest import mock

import dgl
import numpy as np
import pytest
import torch
from dgl.dataloading import GraphDataLoader
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_textssl import DocumentDataset, document_graph
from dgl_textssl._native import cpu_module
from dgl_textssl.errors import InputError
from dgl_textssl.graphs import arrays
from dgl_textssl.graphs import tokens as tokens_module
from dgl_textssl.graphs.document import heterograph
from dgl_textssl.graphs.packed import pack
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Tokenizer
from tests.text.test_tokenizer import ASCII_PARTS, OTHER_PARTS

WORDS = ["oil", "gas", "rose", "fell", "the"]
documents = st.lists(st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=8), max_size=4), max_size=6)


def described(graph, words):
    nodes = [(s, words[w]) for s, w in zip(graph.ndata["sentence"].tolist(), graph.ndata["word"].tolist(), strict=True)]
    edges = zip(*graph.edges(etype="intra"), graph.edges["intra"].data["weight"].tolist(), strict=True)
    return nodes, {(nodes[u], nodes[v]): weight for u, v, weight in edges}


def by_sliding(sentences, window):
    nodes, edges = {}, Counter()
    for number, sentence in enumerate(filter(None, sentences)):
        nodes.update(dict.fromkeys((number, word) for word in sentence))
        for start in range(max(len(sentence) - window, 0) + 1):
            seen = permutations(sentence[start : start + window], 2)
            edges.update(((number, a), (number, b)) for a, b in seen if a != b)
    return list(nodes), dict(edges)


@given(documents, st.integers(2, 5), st.booleans(), st.booleans(), st.booleans())
def test_packing_equals_a_sliding_window_in_any_chunks_on_disk_or_not(corpus, window, sentences, small, native):
    texts = ["\n\n".join(" ".join(sentence) for sentence in document) for document in corpus]
    with (
        mock.patch.object(tokens_module, "CHUNK_TOKENS", 7 if small else 1000),
        mock.patch.object(arrays, "SPILL_BYTES", 8 if small else 1 << 20),
    ):
        tokens = Tokens.of(texts, Tokenizer())
        packed = pack(
            tokens,
            np.array([word != "the" for word in tokens.words], bool),
            window=window,
            sentences=sentences,
            native=native,
        )
    assert len(packed) == len(corpus)
    for row, document in enumerate(corpus):
        kept = [[word for word in sentence if word != "the"] for sentence in document]
        kept = kept if sentences else [[word for sentence in kept for word in sentence]]
        assert described(heterograph(packed, np.array([row])), tokens.words) == by_sliding(kept, window)


needs_native = pytest.mark.skipif(cpu_module() is None, reason="the CPU extension is not built")
LINE_PARTS = ["oil", "Oil", "OIL", "the", "of", "The", "Inc", "Calif", "12", "a", "A", "b.", "no,", "x" * 20, "é"]
LINE_PARTS += [
    "-",
    "*",
    "##",
    ">",
    "1.",
    "(b)",
    "(12)",
    "[9:30",
    "To:",
    "X-1:",
    "The-",
    ".",
    "?",
    '."',
    "…",
    ".”",
    "\t",
]
LINE_ENDS = ["\n", "\n", "\n", "\r\n", " \n", "\n\n", "\r", "\x0c", "\u2028"]


def assert_same_arrays(native, python):
    for name, value in vars(python).items():
        np.testing.assert_array_equal(getattr(native, name), value, strict=True, err_msg=name)


def random_texts(rng, count):
    """Runs of the characters that the word rules tell apart, and lines of about the width at which text wraps."""

    def lines():
        for _ in range(rng.randrange(5)):
            words = rng.choices(LINE_PARTS, k=rng.randrange(1, 5))
            words.insert(len(words) - 1, rng.choice("yY") * rng.choice([1, 20, 35, 42, 48, 125]))
            yield " ".join(words) + rng.choice(LINE_ENDS)

    for _ in range(count):
        yield "".join(rng.choices(ASCII_PARTS, k=rng.randrange(12)))
        yield "".join(rng.choices(ASCII_PARTS + OTHER_PARTS, k=rng.randrange(12)))
        yield "".join(lines())


@needs_native
@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_native_scanner_equals_the_python_rules(version):
    state = {"abbreviations": ["calif"], "starters": ["oil"], "custom_words": False, "version": version}
    tokenizer = Tokenizer.from_json(state)
    texts = [*random_texts(random.Random(version), 3000), "a.b.c.d.e.f.g.h.i.j.k.l 'm' 's'x", "x" * 64 + " " + "y" * 65]
    native, python = (Tokens.of(texts, tokenizer, native=choice) for choice in (True, False))
    assert_same_arrays(native, python)


@needs_native
@settings(max_examples=25)
@given(documents, st.integers(2, 9), st.booleans())
def test_native_graphs_equal_numpys_to_the_bit(corpus, window, sentences):
    tokens = Tokens.of(["\n\n".join(map(" ".join, document)) for document in corpus], Tokenizer())
    keep = np.array([word != "the" for word in tokens.words], bool)
    options = {"context": lambda *_: np.arange(len(tokens.ids), dtype=np.float16)[:, None], "context_feats": 1}
    assert_same_arrays(*(pack(tokens, keep, window=window, sentences=sentences, native=x, **options) for x in (1, 0)))


@needs_native
def test_the_native_builder_refuses_arrays_that_do_not_fit():
    tokens = Tokens.of(["oil rose"], Tokenizer())
    with pytest.raises(ValueError, match="each word"):
        pack(tokens, np.ones(1, bool))
    with pytest.raises(ValueError, match="offsets"):
        pack(replace(tokens, sentence_ptr=np.array([0, 3])))


def test_a_large_array_lives_in_a_file(monkeypatch):
    monkeypatch.setattr(arrays, "SPILL_BYTES", 30)
    spool = arrays.Spool(np.int32, 2)
    for start in range(0, 18, 6):
        spool.append(np.arange(start, start + 6).reshape(3, 2))
    result = spool.finish()
    assert result.ravel().tolist() == list(range(18)) and isinstance(result.base.base, np.memmap)


def test_a_node_gets_the_mean_context_of_its_tokens():
    tokens = Tokens.of(["oil the gas oil. Oil!"], Tokenizer())
    keep = np.array([word not in ("the", "!") for word in tokens.words])
    packed = pack(tokens, keep, context=lambda *_: np.arange(6, dtype=np.float16)[:, None], context_feats=1)
    assert packed.context.ravel().tolist() == [1.5, 2, 4]


def test_document_graph():
    graph = document_graph("Oil rose. Exxon bid for oil.")
    nodes, edges = described(graph, graph.words)
    assert graph.ntypes == ["word"] and set(graph.etypes) == {"intra", "inter"} and graph.num_edges("inter") == 0
    assert nodes == [(0, "oil"), (0, "rose"), (1, "exxon"), (1, "bid"), (1, "for"), (1, "oil")]
    assert len(edges) == 12 and edges[(1, "bid"), (1, "for")] == 2 and edges[(1, "exxon"), (1, "for")] == 1
    assert dgl.batch([graph, document_graph("")]).batch_num_nodes().tolist() == [6, 0]
    with pytest.raises(InputError, match="one string"):
        document_graph(["a"])
    with pytest.raises(InputError, match="2 or more"):
        document_graph("a", window=1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_dataset_loads_with_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["Oil rose. Gas fell.", "Wheat fell.", "", "Oil and wheat rose."]
    dataset = DocumentDataset(texts, ["crude", "grain", "crude", "both"])
    graphs, labels = zip(*GraphDataLoader(dataset, batch_size=2, num_workers=2), strict=True)
    assert [dataset.classes[i] for i in torch.cat(labels)] == ["crude", "grain", "crude", "both"]
    assert [graph.batch_num_nodes().tolist() for graph in graphs] == [[4, 2], [0, 4]]
    alone = document_graph(texts[3])
    assert described(dgl.unbatch(graphs[1])[1], dataset.words) == described(alone, alone.words)
    assert len(list(DocumentDataset(texts))) == 4 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("texts", "labels", "cause"),
    [
        ("Oil rose.", None, "not one string"),
        (["Oil rose.", None], None, "must be a string"),
        *((["Oil", "Gas"], ["a", *more], "each of the 2 texts") for more in ([], [None], [np.nan], [["a", "b"]])),
    ],
)
def test_the_dataset_refuses_what_is_no_text_or_label(texts, labels, cause):
    with pytest.raises(InputError, match=cause):
        DocumentDataset(texts, labels)
