import pytest

from bench import faithfulness
from dgl_textssl import TextSSLClassifier
from tests.classifiers.corpora import QUICK, corpus


@pytest.fixture(scope="module")
def classifier():
    return TextSSLClassifier(**QUICK).fit(*corpus())


@pytest.mark.parametrize("part", [lambda model: model, faithfulness.graph_alone])
def test_deleting_the_top_words_hurts_more_than_deleting_random_ones(classifier, part):
    (row,) = faithfulness.measure(part(classifier), [*corpus(9, seed=1)[0], ""], shares=[0.25])
    assert row["before"] - row["top"] > 3 * abs(row["before"] - row["random"]) and row["top_wins"] == 1


def test_the_command_prints_both_tables(classifier, tmp_path, capsys):
    classifier.save(tmp_path / "model")
    (tmp_path / "texts.txt").write_text("\n".join(corpus(5, seed=1)[0]))
    faithfulness.main([str(tmp_path / "model"), str(tmp_path / "texts.txt"), "--texts", "2"])
    out = capsys.readouterr().out
    assert "over 2 texts" in out and out.count("whole") == out.count("graph alone") == len(faithfulness.SHARES)
    assert "of the 10 strongest words" in out
    with pytest.raises(SystemExit, match="No text"):
        faithfulness.main([str(tmp_path / "model"), str(tmp_path / "texts.txt"), "--longer-than", "10000"])
