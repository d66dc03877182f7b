import json
import warnings

import pytest

from dgl_textssl import HGATClassifier, TextSSLClassifier
from dgl_textssl.cli import main
from dgl_textssl.text.transformer import Transformer
from tests.data.files import save, table

FEW = [("oil rose", "crude"), ("wheat fell", "grain")] * 20
SKEWED = [("oil rose", "crude")] * 200 + [("wheat fell", "grain")] * 5
UNLABELLED = [("corn rose", "")] * 2000


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        (FEW + UNLABELLED, ["--model hgat"]),
        (FEW, []),
        (FEW + UNLABELLED[:200], []),
        (FEW * 5 + UNLABELLED, []),
        (FEW + UNLABELLED[:250], ["--model hgat"]),
        (FEW * 2 + FEW[:20] + UNLABELLED[:250], []),
        (FEW + [("corn rose " * 50, "")] * 2000, []),
        ([(text, [label, "news"]) for text, label in FEW] + UNLABELLED, []),
        (SKEWED, []),
    ],
)
def test_advice_is_given_only_for_data_like_that_which_was_measured(tmp_path, capsys, rows, flags):
    assert main(["inspect", str(save(tmp_path, table(rows))), "--json"]) == 0
    lines = json.loads(capsys.readouterr().out)["advice"]
    assert len(lines) == len(flags) and all(flag in line for flag, line in zip(flags, lines, strict=True))


@pytest.mark.parametrize("flags", ["", "--preset paper"])
def test_train_advises_only_those_who_keep_the_defaults(tmp_path, capsys, flags):
    quick = f"--vectors none --epochs 1 --hidden 4 --cv 0 --no-baseline --quiet {flags}"
    data = save(tmp_path, table(FEW + UNLABELLED))
    assert main(["train", str(data), "--out", str(tmp_path / "model"), *quick.split()]) == 0
    assert ("--model hgat" in capsys.readouterr().err) == (not flags)


@pytest.mark.parametrize("kind", [TextSSLClassifier, HGATClassifier])
@pytest.mark.parametrize("finetune", [False, True])
def test_the_warning_about_a_language_comes_before_any_encoding(tiny_bert, monkeypatch, kind, finetune):
    for name in "run", "module":
        monkeypatch.setattr(Transformer, name, lambda *_: pytest.fail("the encoder ran first"))
    options = {"encoder": f"hf:{tiny_bert}", "finetune": True} if finetune else {}
    with pytest.raises(UserWarning, match="other than English"), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        kind(vectors=f"hf:{tiny_bert}", **options).fit([f"цена {n} выросла" for n in range(20)], ["a", "b"] * 10)
