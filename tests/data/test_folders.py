import gzip

import pytest

from dgl_textssl.data import read_corpus
from dgl_textssl.errors import InputError
from tests.data.files import ROWS, noted, pairs, save, streamed, table


def folder(root, files):
    for name, content in files.items():
        save(root, content, name)
    return root


def test_a_folder_for_each_class(tmp_path):
    files = {
        "README.md": "About",
        "dev/1.txt": "\ufeffone, two\r\nthree",
        "dev/.DS_Store": b"\0\0\0",
        "dev/old/2": "The café was shut".encode("cp1252"),
        "ops/3.txt.gz": gzip.compress("four".encode("utf-16")),
        "ops/scan.pdf": "%PDF-1.7",
        "ops/blob": bytes(range(256)) * 9,
    }
    folder(tmp_path, files)
    (tmp_path / "dev" / "loop").symlink_to(tmp_path / "dev")
    corpus = read_corpus(tmp_path)
    assert (pairs(corpus), corpus.splits) == (
        [("one, two\nthree", "dev"), ("The café was shut", "dev"), ("four", "ops")],
        None,
    )
    assert corpus.columns == {"file": ["dev/1.txt", "dev/old/2", "ops/3.txt.gz"]}
    assert noted(corpus, "not plain text, skipped: 2")
    assert noted(corpus, "skipped: 1 (first: README.md)")


def test_a_folder_for_each_split(tmp_path):
    files = {"news-train/a/1": "one", "news-train/unsup/2": "two", "news-train/urls.txt": "x", "news-test/a/3": "three"}
    corpus = read_corpus(folder(tmp_path, files))
    assert (pairs(corpus), corpus.splits) == ([("three", "a"), ("one", "a"), ("two", None)], ["test", "train", "train"])


@pytest.mark.parametrize(
    "names", [("train.csv", "dev.csv"), ("train/part.csv", "valid/part.csv"), ("x.train", "x.valid")]
)
def test_a_file_for_each_split(tmp_path, names):
    corpus = read_corpus(folder(tmp_path, {names[0]: table(ROWS[:4]), names[1]: table(ROWS[4:]), "README": "About"}))
    assert (pairs(corpus), corpus.splits) == (ROWS, ["train"] * 4 + ["val"] * 2)


def test_tables_that_are_not_splits_are_not_texts(tmp_path):
    with pytest.raises(InputError, match=r"tables \('a.csv'\); name one"):
        read_corpus(folder(tmp_path, {"a.csv": table(ROWS)}))


def test_splits_with_different_columns(tmp_path):
    with pytest.raises(InputError, match=r"test.csv: its columns"):
        read_corpus(folder(tmp_path, {"train.csv": table(ROWS), "test.csv": table(ROWS, ("body", "label"))}))


def test_loose_files_are_texts_to_predict(tmp_path):
    assert streamed(folder(tmp_path, {"a.txt": "one", "b.txt": "", "more/c.txt": "three"})) == ["one", "", "three"]


def test_a_saved_model_is_no_class(tmp_path):
    model = {"model.json": '{"format": "dgl_textssl model"}', "tokenizer/vocab.txt": "words"}
    files = {f"{home}/{name}": content for home in ("model", "a/old") for name, content in model.items()}
    files |= {"a/1": "one", "b/2": "two", "b/next.checkpoint": "{header}", "run/textssl.checkpoint": "{header}"}
    assert pairs(read_corpus(folder(tmp_path, files))) == [("one", "a"), ("two", "b")]
    with pytest.raises(InputError, match="saved model, not data"):
        read_corpus(tmp_path / "model")


@pytest.mark.parametrize(
    "names",
    [
        ("train/seq.in", "train/label", "test/seq.in", "test/label"),
        ("train/1.txt", "dev/1.txt", "scripts/run.sh"),
        ("train.txt", "train.labels", "test.txt", "test.labels"),
    ],
)
def test_splits_are_never_classes(tmp_path, names):
    with pytest.raises(InputError, match="save each split as a table"):
        read_corpus(folder(tmp_path, dict.fromkeys(names, "one\ntwo\n")))


def test_several_files(tmp_path):
    flipped = table([row[::-1] for row in ROWS[4:]], ("label", "text"), delimiter=";").encode("utf-16")
    paths = [save(tmp_path, table(ROWS[:4]), "may.csv"), save(tmp_path, flipped, "june.csv")]
    assert (pairs(read_corpus(paths)), read_corpus(paths).splits) == (ROWS, None)
    with pytest.raises(InputError, match=r"july.jsonl: its columns \('body', 'label'\)"):
        read_corpus([*paths, save(tmp_path, '{"body": "a", "label": "b"}', "july.jsonl")])
    with pytest.raises(InputError, match="given twice"):
        read_corpus([*paths, paths[0]])
    named = [paths[0].rename(tmp_path / "train.csv"), paths[1].rename(tmp_path / "test.csv")]
    assert read_corpus(named).splits == ["train"] * 4 + ["test"] * 2
