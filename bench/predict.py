"""Serving: prediction on unseen texts beside its rivals; the start, memory and size of the runtime install."""

import argparse
import filecmp
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from dgl_textssl import HGATClassifier, TextSSLClassifier, load_predictor
from dgl_textssl.graphs.packed import pack
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Tokenizer

from . import records
from .job import launch
from .runs import Part, parts
from .tables import figure, markdown, times

Predict = Callable[[list[str]], Sequence[str]]
REPEATS = 5
SHORT_TEXTS = 200
SHORT_WORDS = 12
SVM = "TF-IDF (1-2-grams) + SVM"
MINILM = "MiniLM on ONNX Runtime, int8, + logistic regression"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
ONNX_BATCH = 16
# Each model's corpus, its number of training texts or their share, and its estimator.
MODELS = {
    "TextSSL without sentence vectors": ("r8", 1.0, TextSSLClassifier(sentence_vectors=False, random_state=0)),
    "TextSSL with sentence vectors": ("banking77", 2000, TextSSLClassifier(sentence_vectors=True, random_state=0)),
    "HGAT": ("banking77", 2000, HGATClassifier(random_state=0)),
}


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


def _minilm(file: str, train: Part, folder: Path) -> Predict:
    """The published export, on batches of texts of like length."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer as Pieces

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, f"onnx/{file}"), options)
    pieces = Pieces.from_file(hf_hub_download(ONNX_MODEL, "tokenizer.json"))
    pieces.no_padding()
    pieces.enable_truncation(256)

    def encode(texts: list[str]) -> np.ndarray:
        spelled = [pieces.encode(text).ids for text in texts]
        order, vectors = np.argsort([len(ids) for ids in spelled]), np.zeros((len(texts), 384), np.float32)
        for rows in np.split(order, range(ONNX_BATCH, len(texts), ONNX_BATCH)):
            ids = np.array([spelled[row] + [0] * (len(spelled[rows[-1]]) - len(spelled[row])) for row in rows])
            mask = (ids > 0).astype(np.int64)
            states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            vectors[rows] = (states * mask[..., None]).sum(1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    head = LogisticRegression(C=100, max_iter=300).fit(encode(train[0]), train[1])
    return lambda texts: head.predict(encode(texts))


# For each corpus, the number of its test texts to label, and its rivals. Times are given over the first one's.
CONTESTS = {
    "r8": (2189, {SVM: _svm, "fastText": _fasttext, "model2vec + logistic regression": _model2vec}),
    "banking77": (
        400,
        {
            MINILM: partial(_minilm, "model_quantized.onnx"),
            MINILM.replace("int8", "float32"): partial(_minilm, "model.onnx"),
        },
    ),
}


def _seconds(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def _fresh(model: Path) -> Predict:
    """A model that can remember nothing of the test texts, and has done what it leaves to its first call."""
    predict = load_predictor(model, "cpu").predict
    predict(["An unheardof opening, naïvely put."])
    return predict


def _race(contenders: dict[str, Callable[[], Predict]], test: Part) -> list[dict[str, Any]]:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    short = [" ".join(text.split()[:SHORT_WORDS]) for text in test[0][:SHORT_TEXTS]]
    found: dict[str, dict[str, list[float]]] = {title: {} for title in contenders}
    for repeat in range(REPEATS):
        for title, fresh in contenders.items():
            predict = fresh()
            alone = [_seconds(predict, [text]) for text in short[repeat::REPEATS]]
            start = time.perf_counter()
            answers = predict(test[0])
            figures = {"batch_seconds": time.perf_counter() - start, "short_seconds": np.median(alone)}
            figures["accuracy"] = np.mean(np.array(answers) == np.array(test[1]))
            if figures["accuracy"] <= np.unique(test[1], return_counts=True)[1].max() / len(test[1]):
                raise SystemExit(f"{title} scored only {figures['accuracy']:.1%}, so its time means nothing.")
            for name, value in figures.items():
                found[title].setdefault(name, []).append(value)
    return [{"title": title} | {name: np.median(x) for name, x in row.items()} for title, row in found.items()]


def _contest(corpus: str, models: dict[str, Path], folder: Path) -> dict[str, Any]:
    count, rivals = CONTESTS[corpus]
    ours = [title for title in MODELS if MODELS[title][0] == corpus]
    train, test = parts(corpus, MODELS[ours[0]][1])
    rows = np.random.default_rng(0).permutation(len(test[0]))[:count]
    contenders = {title: partial(_fresh, models[title]) for title in ours}
    for title, rival in rivals.items():
        try:
            contenders[title] = partial(lambda predict: predict, rival(train, folder))
        except ImportError as error:
            print(f"{title} is left out: {error}.", file=sys.stderr)
    test = [test[0][row] for row in rows], [test[1][row] for row in rows]
    return {"corpus": corpus, "texts": len(rows), "unit": next(iter(rivals)), "rows": _race(contenders, test)}


def _starts(models: dict[str, Path], runtime: Path, folder: Path) -> list[dict[str, Any]]:
    """From the runtime install's start to its answer for a text with an unseen word; and last, the import of torch."""
    text, python = folder / "one.txt", [runtime / "bin" / "python", "-I"]
    text.write_text("Oil prices rose after the Zorbington refinery fire.\n")
    program = "import sys, dgl_textssl as d; print(*d.load_predictor(sys.argv[1]).predict(list(open(sys.argv[2]))))"
    commands = {}
    for title, model in models.items():
        (label,) = load_predictor(model, "cpu").predict([text.read_text()])
        ways = {"load_predictor": ["-c", program], "textssl predict": ["-m", "dgl_textssl", "predict"]}
        for way, arguments in ways.items():
            command = commands[f"{title}, `{way}`"] = [*python, *arguments, model, text]
            if label not in re.findall(r"[\w?-]+", launch(*command)[2].decode()):
                raise SystemExit(f"In the runtime install, {way} does not answer {label} with {model}.")
    commands["`import torch`"] = [sys.executable, "-c", "import torch"]
    rounds = [[launch(*command)[:2] for command in commands.values()] for _ in range(REPEATS)]
    medians = zip(commands, np.median(rounds, axis=0).tolist(), strict=True)
    return [{"title": title, "seconds": seconds, "megabytes": megabytes} for title, (seconds, megabytes) in medians]


def _is_current(runtime: Path) -> bool:
    """Whether the environment holds this checkout's Python files."""
    installed = next(runtime.glob("lib/python*/site-packages"), runtime)
    names = [str(file.relative_to(records.ROOT)) for file in records.ROOT.glob("dgl_textssl/**/*.py")]
    return filecmp.cmpfiles(records.ROOT, installed, names, shallow=False)[0] == names


def trained(folder: Path) -> dict[str, Path]:
    """Each model's place in ``folder``. Those that are not there yet are trained."""
    models = {title: folder / title.lower().replace(" ", "-") for title in MODELS}
    for title, (corpus, share, estimator) in MODELS.items():
        if not models[title].exists():
            estimator.fit(*parts(corpus, share)[0]).save(models[title])
    return models


def _to_graphs(texts: list[str]) -> dict[str, float]:
    """Documents a second, natively and in the Python twin."""
    tokenizer = Tokenizer().fit(texts)

    def build(native: bool) -> Any:
        return pack(Tokens.of(texts, tokenizer, native=native), native=native)

    if not all(map(np.array_equal, vars(build(True)).values(), vars(build(False)).values())):
        raise SystemExit("The native graphs differ from those of the Python twin.")
    rounds = [[_seconds(build, native) for native in (True, False)] for _ in range(REPEATS)]
    return dict(zip(("native", "python"), (len(texts) / np.median(rounds, axis=0)).tolist(), strict=True))


def _contest_table(contest: dict[str, Any]) -> str:
    unit = next(row for row in contest["rows"] if row["title"] == contest["unit"])
    title = f"{contest['corpus'].title()}, {contest['texts']:,} texts"
    head = [title, "Accuracy", "All at once, s", "Ratio", "One short text, ms", "Ratio"]
    rows = []
    for row in contest["rows"]:
        rows.append([row["title"], f"{row['accuracy']:.1%}"])
        for name, scale in ("batch_seconds", 1), ("short_seconds", 1000):
            rows[-1] += [figure(row[name], scale), times(row[name] / unit[name])]
    return markdown(head, rows)


def table(record: dict[str, Any]) -> str:
    unit, rate = record["starts"][-1]["seconds"], record["documents_a_second"]
    starts = [
        [row["title"], figure(row["seconds"]), times(row["seconds"] / unit), f"{row['megabytes']:.0f}"]
        for row in record["starts"]
    ]
    rest = (
        f"The runtime install takes {record['installed_megabytes']:.0f} MB. Texts become graphs at "
        f"{figure(rate['native'])} a second, {times(rate['native'] / rate['python'])} the rate in pure Python."
    )
    head = ["From the start to one answer", "Seconds", "Ratio", "Peak MB"]
    return "\n\n".join([*map(_contest_table, record["contests"]), markdown(head, starts), rest])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench predict", description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models for the next run")
    parser.add_argument("--runtime", type=Path, help="a folder that keeps the runtime install until the code changes")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models, runtime = trained(args.models or folder), args.runtime or folder / "runtime"
        if not _is_current(runtime):
            subprocess.run([records.ROOT / "scripts" / "check-runtime", runtime], check=True)
        torch.set_num_threads(1)
        with threadpool_limits(1), mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            record: dict[str, Any] = records.origin(torch.device("cpu"))
            record["contests"] = [_contest(corpus, models, folder) for corpus in CONTESTS]
            record["starts"] = _starts(models, runtime, folder)
        record["installed_megabytes"] = sum(file.lstat().st_size for file in runtime.rglob("*")) / 2**20
        record["documents_a_second"] = _to_graphs(parts("r8")[1][0])
    records.write(records.RESULTS / "predict.json", record)
    print(f"Hardware: {record['hardware']}.\n\n{table(record)}")
