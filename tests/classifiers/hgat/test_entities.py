import json
import lzma

import pytest

from dgl_textssl.classifiers.hgat.annotations import entities_path, read_annotations
from dgl_textssl.classifiers.hgat.linker import Linker, imitate, mine
from dgl_textssl.errors import InputError

TEXTS = ["UN envoy arrives", "Apple sells phones"]
LINES = [
    {"id": 0, "entities": [{"spot": "UN", "title": "United Nations", "rho": 0.4}, {"spot": "envoy", "rho": 0.9}]},
    {
        "id": "1",
        "entities": [
            {"spot": "Apple", "title": "Apple Inc.", "description": "A company", "vector": [1, 0]},
            {"spot": "sells", "title": "Sales", "rho": 0.05},
        ],
    },
    {"title": "United Nations", "abstract": "A body", "vector": [0, 1]},
]


def documents(*texts):
    return [[sentence.split() for sentence in text.split(".")] for text in texts]


def written(tmp_path, lines):
    path = tmp_path / "entities.jsonl.xz"
    path.write_bytes(lzma.compress("".join(json.dumps(line) + "\n" for line in lines).encode()))
    return path


def test_shared_terms_and_phrases_are_mined():
    linker = mine(documents("the new york mayor 5", "new york budget 5", "in new york", "the mayor. budget", "rare"))
    assert sorted(linker.titles) == ["budget", "mayor", "new", "new york", "york"]


def test_the_longest_spot_wins_and_none_crosses_a_sentence():
    linker = Linker(["New York", "York", "New"], {("new", "york"): 0, ("york",): 1, ("new",): 2})
    assert list(linker.mentions(["in", "new", "york", "york", "new"])) == [(0, 1, 3), (1, 3, 4), (2, 4, 5)]
    assert linker.link(documents("new. york")[0]) == [1, 2]


def test_a_spot_gets_its_usual_title_if_it_is_usually_annotated():
    company, fruit, band = (("apple",), "Apple Inc."), (("apple",), "Apple"), (("the",), "The The")
    linker = imitate(documents("the apple", "the apple", "the apple"), [[company, band], [fruit], [company]])
    assert {spot: linker.titles[entity] for spot, entity in linker.spots.items()} == {("apple",): "Apple Inc."}


def test_a_file_gives_confident_mentions_descriptions_and_vectors(tmp_path):
    found = read_annotations(written(tmp_path, LINES), TEXTS[::-1], ["1", "0"], 0.1)
    assert found.mentions == [[("Apple", "Apple Inc.")], [("UN", "United Nations")]]
    assert found.descriptions == {"Apple Inc.": "A company", "United Nations": "A body"}
    assert found.vectors["United Nations"].tolist() == [0, 1]


def test_a_line_may_name_its_text_and_a_text_may_lack_a_line(tmp_path):
    path = written(tmp_path, [{"text": TEXTS[1], "entities": [{"title": "Apple"}]}])
    with pytest.warns(UserWarning, match="no line for 1 texts"):
        assert read_annotations(path, TEXTS, ["a", "b"], 0.1).mentions == [None, [("Apple", "Apple")]]


@pytest.mark.parametrize("ids, cause", [(["1", "0"], "most spots are not"), (["7", "8"], "no line belongs")])
def test_another_corpus_or_shifted_ids_are_refused(tmp_path, ids, cause):
    with pytest.raises(InputError, match=cause):
        read_annotations(written(tmp_path, LINES), TEXTS, ids, 0.1)


@pytest.mark.parametrize(
    "line, cause",
    [
        ({"id": 5, "entities": "UN"}, "list of objects"),
        ({"entities": []}, "needs 'entities' with 'id'"),
        ({"id": 5, "entities": [{"title": "A", "rho": "high"}]}, "rho"),
        ({"title": "A", "vector": [1, 2, 3]}, "3 numbers"),
        ({"title": "A", "vector": [1, 1e300]}, "finite"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"entities.jsonl.xz: .* 4: .*{cause}"):
        read_annotations(written(tmp_path, [*LINES, line]), TEXTS, ["0", "1"], 0.1)


def test_a_missing_file_names_the_choices():
    with pytest.raises(InputError, match="corpus, tagme or none"):
        entities_path("tagmee")
