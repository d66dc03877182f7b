"""Prediction on texts that the model never saw, beside TF-IDF + SVM, fastText and model2vec; and text to graphs."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from dgl_textssl import TextSSLClassifier, load
from dgl_textssl.graphs.packed import pack
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Tokenizer

from . import records
from .runs import Part, parts
from .tables import figure, markdown, times

Predict = Callable[[list[str]], Sequence[str]]
REPEATS, SHORT_TEXTS, SHORT_WORDS = 5, 200, 12
SVM = "TF-IDF (1-2-grams) + SVM"


def _svm(train: Part, folder: Path) -> Predict:
    return make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC()).fit(*train).predict


def _fasttext(train: Part, folder: Path) -> Predict:
    import fasttext

    def line(text: str) -> str:
        return " ".join(text.lower().split())

    (folder / "train.txt").write_text("".join(f"__label__{y} {line(x)}\n" for x, y in zip(*train, strict=True)))
    model = fasttext.train_supervised(str(folder / "train.txt"), epoch=25, lr=1.0, wordNgrams=2, thread=1, verbose=0)
    return lambda texts: [labels[0].removeprefix("__label__") for labels in model.predict(list(map(line, texts)))[0]]


def _model2vec(train: Part, folder: Path) -> Predict:
    """Its own encoder on a table of MiniLM's input vectors, which needs no download, and logistic regression."""
    from model2vec import StaticModel
    from tokenizers import Tokenizer as Pieces

    from dgl_textssl.classifiers.common.settings import SMALL_ENCODER
    from dgl_textssl.text import Encoder

    transformer = Encoder(SMALL_ENCODER).transformer
    table = transformer.module().get_input_embeddings().weight.detach().numpy()
    pieces = Pieces.from_file(str(transformer.folder / "tokenizer.json"))
    pieces.no_padding()
    pieces.no_truncation()
    model = StaticModel(table, pieces, normalize=True)
    head = LogisticRegression(C=100, max_iter=300).fit(model.encode(train[0], use_multiprocessing=False), train[1])
    return lambda texts: head.predict(model.encode(texts, use_multiprocessing=False))


RIVALS = {SVM: _svm, "fastText": _fasttext, "model2vec + logistic regression": _model2vec}


def _seconds(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def _row(title: str, fresh: Callable[[], Predict], test: Part) -> dict[str, Any]:
    """``fresh`` gives the model anew for each repeat, so that nothing which it remembers of the texts can help it."""
    accuracy = float(np.mean(np.array(fresh()(test[0])) == np.array(test[1])))
    if accuracy <= np.unique(test[1], return_counts=True)[1].max() / len(test[1]):
        raise SystemExit(f"{title} scored only {accuracy:.1%}, so its time means nothing.")
    batch, predict = [_seconds(fresh(), test[0]) for _ in range(REPEATS)], fresh()
    short = [_seconds(predict, [" ".join(text.split()[:SHORT_WORDS])]) for text in test[0][:SHORT_TEXTS]]
    return {"title": title, "accuracy": accuracy, "batch_seconds": np.median(batch), "short_seconds": np.median(short)}


def _start_up(model: Path, folder: Path) -> dict[str, float]:
    (folder / "one.txt").write_text("Oil prices rose after the refinery fire.\n")
    commands = {
        "predict": ["-m", "dgl_textssl", "predict", str(model), str(folder / "one.txt"), "--device", "cpu"],
        "torch": ["-c", "import torch"],
    }
    rounds = [
        [
            _seconds(subprocess.run, [sys.executable, *each], check=True, capture_output=True)
            for each in commands.values()
        ]
        for _ in range(REPEATS)
    ]
    return dict(zip(commands, np.median(rounds, axis=0).tolist(), strict=True))


def _to_graphs(texts: list[str]) -> dict[str, float]:
    """Documents a second, natively and in the Python twin."""
    tokenizer = Tokenizer().fit(texts)

    def build(native: bool) -> Any:
        return pack(Tokens.of(texts, tokenizer, native=native), native=native)

    if not all(map(np.array_equal, vars(build(True)).values(), vars(build(False)).values())):
        raise SystemExit("The native graphs differ from those of the Python twin.")
    rounds = [[_seconds(build, native) for native in (True, False)] for _ in range(REPEATS)]
    return dict(zip(("native", "python"), (len(texts) / np.median(rounds, axis=0)).tolist(), strict=True))


def table(record: dict[str, Any]) -> str:
    svm = next(row["batch_seconds"] for row in record["rows"] if row["title"] == SVM)
    head = [f"{record['texts']:,} texts", "Accuracy", "All at once, s", "Over the SVM", "One short text, ms"]
    rows = [
        [
            row["title"],
            f"{row['accuracy']:.1%}",
            figure(seconds),
            times(seconds / svm),
            figure(1000 * row["short_seconds"]),
        ]
        for row in record["rows"]
        for seconds in [row["batch_seconds"]]
    ]
    start, rate = record["start_up"], record["documents_a_second"]
    return (
        f"{markdown(head, rows)}\n\n`textssl predict` of one text takes {figure(start['predict'])} s, which is "
        f"{times(start['predict'] / start['torch'])} the time of `import torch`. Texts become graphs at "
        f"{figure(rate['native'])} a second, {times(rate['native'] / rate['python'])} the rate of the Python twin."
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench predict", description=__doc__)
    parser.add_argument("--model", type=Path, help="a default model of R8, in place of training one")
    args = parser.parse_args(argv)
    train, test = parts("r8")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if (model := args.model) is None:
            TextSSLClassifier(random_state=0).fit(*train).save(model := folder / "model")
        torch.set_num_threads(1)
        with threadpool_limits(1):
            rows = [_row("TextSSL", lambda: load(model, "cpu").predict, test)]
            for title, rival in RIVALS.items():
                try:
                    predict = rival(train, folder)
                except ImportError as error:
                    print(f"{title} is left out: {error}.", file=sys.stderr)
                    continue
                rows.append(_row(title, lambda predict=predict: predict, test))
        record = {**records.origin(torch.device("cpu")), "texts": len(test[0]), "rows": rows}
        record |= {"start_up": _start_up(model, folder), "documents_a_second": _to_graphs(train[0] + test[0])}
    records.write(records.RESULTS / "predict.json", record)
    print(f"Hardware: {record['hardware']}.\n\n{table(record)}")
