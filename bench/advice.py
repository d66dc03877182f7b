"""HGAT against the default on a pile with some labels, on both sides of the line at which `train` advises HGAT."""

import argparse
import warnings
from collections.abc import Sequence

import numpy as np

from dgl_textssl import HGATClassifier, TextSSLClassifier
from dgl_textssl.data import read_corpus

from .piles import always_cache, draw
from .runs import Figures, Ledger, add_ledger_arguments
from .tables import percent, print_table

CORPORA = ["tagmynews", "snippets", "banking77", "mr"]
SIZES = [(50, 250), (200, 1300), (1000, 500), (1000, 3000)]  # labelled and unlabelled texts


def _figures(data: str, labelled: int, unlabelled: int) -> Figures:
    """Both models are scored on new texts."""
    corpus = read_corpus(data)
    texts, truth = np.array(corpus.texts, object), np.array(corpus.labels, object)
    pile, new = draw(truth, labelled + unlabelled, 0)
    always_cache()
    warnings.simplefilter("ignore")  # of classes that the labels lack
    default = TextSSLClassifier(random_state=0).fit(texts[pile[:labelled]], truth[pile[:labelled]])
    hgat = HGATClassifier(random_state=0).fit(texts[pile], [*truth[pile[:labelled]], *[None] * unlabelled])
    return {"default": default.score(texts[new], truth[new]), "hgat": hgat.score(texts[new], truth[new])}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench advice", description=__doc__)
    parser.add_argument("--corpora", nargs="+", default=CORPORA, help="names of files in the folder TEXTSSL_DATA")
    add_ledger_arguments(parser, "advice")
    args = parser.parse_args(argv)
    ledger, rows = Ledger(args.results, not args.show), [["Default / HGAT, %", *args.corpora]]
    for labelled, unlabelled in SIZES:
        rows.append([f"{labelled:,} labelled, {unlabelled:,} not"])
        for data in args.corpora:
            key = {"data": data, "labels": labelled, "unlabelled": unlabelled}
            run = ledger.recorded(key, _figures, data, labelled, unlabelled)
            rows[-1].append(" / ".join(percent([run], name, 1) for name in ("default", "hgat")))
    print_table(rows)
