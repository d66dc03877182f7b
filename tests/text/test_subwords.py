"""Tables of word pieces: distilled from a transformer, or read from a model2vec folder."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from dgl_textssl.errors import InputError
from dgl_textssl.text import Encoder, check_vectors, open_vectors, restore_vectors
from dgl_textssl.text import vectors as vectors_module
from dgl_textssl.text.pieces import PieceTokenizer

CORPUS = ["oil prices rose and the refinery closed", "нефть подорожала и завод закрыли"] * 5
TRAINERS = {
    "byte-level BPE": tokenizers.ByteLevelBPETokenizer,
    "Unigram": tokenizers.SentencePieceUnigramTokenizer,
    "WordPiece": tokenizers.BertWordPieceTokenizer,
}


def trained(kind):
    tokenizer = TRAINERS[kind]()
    unknown = {"unk_token": "<unk>", "special_tokens": ["<unk>"]} if kind == "Unigram" else {}
    tokenizer.train_from_iterator(CORPUS, vocab_size=400, show_progress=False, **unknown)
    return tokenizer


def saved(vectors):
    state, arrays = vectors.state()
    return restore_vectors(json.loads(json.dumps(state)), safetensors.numpy.load(safetensors.numpy.save(arrays)))


def distilled(vectors, words):
    return saved(vectors.for_prediction(words, vectors.lookup(words)))


def test_a_table_needs_no_transformer_and_comes_closer_for_its_training_words(own_bert):
    exact = open_vectors(f"hf:{own_bert}")
    stems = ["bank", "river", "money", "price", "rose", "fell"]
    seen, unseen = [stem + end for stem in stems[:5] for end in ("s", "ed", "y")], ["fells", "felled", "felly"]
    words = ["oil", "said", "中", *unseen]
    expected, plain, fitted = exact.lookup(words), distilled(exact, []), distilled(exact, [*stems[:5], *seen])
    shutil.rmtree(own_bert)
    np.testing.assert_allclose(fitted.lookup(words)[:3], expected[:3], atol=0.005)  # words of one piece are exact
    errors = [np.linalg.norm(table.lookup(unseen) - expected[3:]) for table in (plain, fitted)]
    assert errors[1] < 0.9 * errors[0]
    np.testing.assert_allclose([fitted.lookup([word])[0] for word in words], fitted.lookup(words), atol=1e-6)
    assert not fitted.lookup([""]).any() and fitted.lookup([]).shape == (0, 16)


def test_older_rules_keep_the_transformer(tiny_bert):
    vectors = open_vectors(f"hf:{tiny_bert}", version=1)
    np.testing.assert_array_equal(distilled(vectors, ["oil"]).lookup(["oils"]), vectors.lookup(["oils"]))


def test_byte_level_encoders_get_words_with_their_space(own_bert):
    import transformers

    tokenizer = trained("byte-level BPE")
    tokenizer.save(str(own_bert / "tokenizer.json"))
    config = transformers.BertConfig.from_pretrained(own_bert, vocab_size=tokenizer.get_vocab_size())
    transformers.BertModel(config).save_pretrained(own_bert)
    old, new = (open_vectors(f"hf:{own_bert}", version=version) for version in (1, 2))
    unspaced, spaced = old.lookup(["refinery", " refinery"], cache=True)
    assert not np.allclose(unspaced, spaced, atol=0.05)
    for vectors, expected in (new, spaced), (distilled(new, []), spaced), (saved(old), unspaced):
        np.testing.assert_allclose(vectors.lookup(["refinery"])[0], expected, atol=0.005)


@pytest.mark.parametrize("kind", TRAINERS)
def test_a_large_vocabulary_keeps_the_pieces_that_suit_the_training_words(kind):
    whole, words = PieceTokenizer.from_json(trained(kind).to_str()), CORPUS[0].split()
    limit = len(whole) - (1 if kind == "Unigram" else 4)  # its tiny vocabulary has few pieces to spare
    pruned, kept = whole.pruned(words, limit)
    assert len(pruned) == len(kept) == limit
    assert pruned.vocabulary() == [whole.vocabulary()[piece] for piece in kept]
    for word in words:
        assert [kept[piece] for piece in pruned.spell(word)] == whole.spell(word)
    assert all(pruned.unknown_ids.isdisjoint(pruned.spell(word)) for word in CORPUS[1].split())
    assert pruned.spell("中")


@pytest.mark.parametrize(
    ("place", "key", "extras"),
    [("", "embeddings", False), ("", "embeddings", True), ("0_StaticEmbedding", "embedding.weight", False)],
)
def test_a_model2vec_model_gives_vectors(place, key, extras, tiny_bert, tmp_path, monkeypatch):
    folder = tmp_path / "static"
    (folder / place).mkdir(parents=True)
    shutil.copy(tiny_bert / "tokenizer.json", folder / place)
    tokenizer = tokenizers.Tokenizer.from_file(str(tiny_bert / "tokenizer.json"))
    rng, size = np.random.default_rng(0), tokenizer.get_vocab_size()
    arrays = {key: rng.normal(size=(9 if extras else size, 8)).astype(np.float16)}
    arrays |= {"mapping": rng.integers(9, size=size), "weights": rng.random(size)} if extras else {}
    safetensors.numpy.save_file(arrays, folder / place / "model.safetensors")
    rows = arrays[key][arrays["mapping"]] * arrays["weights"][:, None] if extras else arrays[key]
    total = rows[[tokenizer.token_to_id("oil"), tokenizer.token_to_id("##s")]].sum(0)

    check_vectors(f"hf:{folder}")
    vectors = open_vectors(f"hf:{folder}")
    monkeypatch.setattr(vectors_module, "MAX_TABLE_BYTES", 8 * (size - 5))
    smaller = distilled(vectors, ["oils"])
    assert len(smaller.state()[1]["codes"]) == size - 5
    for table in vectors, smaller:
        np.testing.assert_allclose(table.lookup(["oils", "中"]), [total / np.linalg.norm(total), 0 * total], atol=0.01)
    with pytest.raises(InputError, match="Keep it for the vectors"):
        Encoder(folder)
