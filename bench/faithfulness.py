"""Whether deleting an explanation's top words lowers the predicted class more than deleting as many at random."""

import argparse
import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dgl_textssl import load
from dgl_textssl.classifiers.common.explanation import without
from dgl_textssl.cli.common.terminal import format_table
from dgl_textssl.data import read_corpus
from dgl_textssl.report.explanation import top_words

SHARES = (0.02, 0.05, 0.1, 0.2)
DRAWS = 3  # random deletions of each text
GREETING = "Hi there. "


def measure(model: Any, texts: Sequence[str], shares: Sequence[float] = SHARES) -> list[dict[str, float]]:
    """For each share of a text's words, the mean probability of its predicted class before and after deleting them."""
    rng, labels, found = np.random.default_rng(0), model.classes_.tolist(), []
    for text in texts:
        data = model.explain(text).data
        words, explained = data["words"], data["contributions"][0]
        if not words:
            continue
        orders = [np.argsort(explained["words"])[::-1], *(rng.permutation(len(words)) for _ in range(DRAWS))]
        counts = [math.ceil(share * len(words)) for share in shares]
        cut = [without(text, [words[i] for i in order[:count]]) for count in counts for order in orders]
        before, *after = model.predict_proba([text, *cut])[:, labels.index(explained["label"])]
        after = np.reshape(after, (len(shares), len(orders)))
        top, chance = after[:, 0], after[:, 1:].mean(1)
        found.append([np.full(len(shares), before), top, chance, top < chance])
    if not found:
        raise SystemExit("No text has a word to delete. Give other data.")
    names = ("share", "before", "top", "random", "top_wins")
    return [dict(zip(names, row, strict=True)) for row in zip(shares, *np.mean(found, axis=0).tolist(), strict=True)]


def kept_behind_greeting(model: Any, text: str) -> float:
    """The share of the ten strongest words, for or against, that are still among them when a greeting comes first."""
    label, strongest = None, []
    for version in text, GREETING + text:
        data = model.explain(version, label=label).data
        label, values = (data["contributions"][0][key] for key in ("label", "words"))
        strongest.append({row[0] for row in sorted(top_words(data, values), key=lambda row: -abs(row[1]))[:10]})
    return len(strongest[0] & strongest[1]) / len(strongest[0]) if strongest[0] else 1.0


def graph_alone(model: Any) -> Any:
    """The model without its other parts, whose exact shares could hide poor ones of the network."""
    alone = copy.copy(model)
    calibration = replace(model.predictor_.calibration, weights={"graph": 1.0}, bias=0.0)
    alone.predictor_ = replace(model.predictor_, linear=None, sentence=None, calibration=calibration)
    return alone


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench faithfulness", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="the folder that train saved")
    parser.add_argument("data", metavar="DATA", help="a file or a benchmark's name; its test split if it has one")
    parser.add_argument("--texts", type=int, default=200, help="how many to draw")
    parser.add_argument("--longer-than", type=int, default=0, metavar="CHARACTERS", help="draw only such texts")
    args = parser.parse_args(argv)
    model, corpus = load(args.model), read_corpus(args.data, require_labels=False)
    rows = [i for i, split in enumerate(corpus.splits or ()) if split == "test"] or range(len(corpus.texts))
    rows = [row for row in rows if len(corpus.texts[row]) > args.longer_than]
    texts = [corpus.texts[i] for i in np.random.default_rng(0).permutation(rows)[: args.texts]]
    models = {"whole": model} | (
        {"graph alone": graph_alone(model)} if getattr(model.predictor_, "linear", None) else {}
    )
    table = [["Model", "Words deleted", "Before", "After top", "After random", "Texts where top is lower"]]
    for name, each in models.items():
        for row in measure(each, texts):
            share, *figures = row.values()
            table.append([name, f"{share:.0%}", *(f"{figure:.1%}" for figure in figures)])
    print(f"Mean probability of the predicted class over {len(texts):,} texts\n\n{format_table(table)}")
    kept = 10 * np.array([kept_behind_greeting(model, text) for text in texts])
    print(f"\nA greeting leaves {kept.mean():.1f} of the 10 strongest words on average.")
    print(f"It leaves 8 or more in {np.mean(kept >= 8):.0%} of the texts.")
