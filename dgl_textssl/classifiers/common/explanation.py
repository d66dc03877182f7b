"""What ``explain`` returns, and the parts of it that do not depend on the kind of model."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._dgl import DGLGraph
from ..._forks import cached_property
from ...report.explanation import explanation_page
from ...report.files import write_page
from ...report.markup import notebook_frame
from .calibration import Parts
from .predictor import Predictor
from .samples import Sample

MAX_EXPLAINED = 8  # classes: the predicted labels, then the likeliest others
MAX_CONTRIBUTIONS = 200_000  # words times classes. Each class costs TextSSL a backward pass, so a long text gets fewer.


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Why a classifier labels one text as it does. A notebook displays it as a page.

    Attributes
    ----------
    data : dict
        Everything on the page, ready for ``json.dump``.
    graph : DGLGraph
        The edges that the prediction used. Only this needs DGL.
    """

    data: dict[str, Any]
    build_graph: Callable[[], DGLGraph]

    @cached_property
    def graph(self) -> DGLGraph:
        return self.build_graph()

    @property
    def html(self) -> str:
        """One page, which needs no other file and no network."""
        return explanation_page(self.data)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page, atomically. It may replace an earlier page, and any other file only with ``overwrite``."""
        write_page(path, self.html, overwrite)

    def _repr_html_(self) -> str:
        return notebook_frame(self.html)

    def __repr__(self) -> str:
        return f"<Explanation of {self.data['predicted']!r}, {len(self.data['words']):,} words>"


def log_odds(logits: np.ndarray, number: int, multilabel: bool) -> np.ndarray:
    """``log(p / (1 - p))`` of class ``number`` for each row of logits, exact even where p rounds to 1."""
    rivals = 0 if multilabel else np.logaddexp.reduce(np.delete(logits, number, axis=-1), axis=-1)
    return logits[..., number] - rivals


def _words(predictor: Predictor, sample: Sample) -> list[dict[str, Any]]:
    """Offsets are into ``sample.text``, and a pair's sentences are numbered through both texts."""
    shifts = 0, len(sample.text) - len(sample.texts[-1])
    sentences = [
        (s, shift) for text, shift in zip(sample.texts, shifts, strict=False) for s in predictor.tokenizer.spans(text)
    ]
    return [
        {"word": word, "start": start + shift, "end": end + shift, "sentence": number}
        for number, (sentence, shift) in enumerate(sentences)
        for word, start, end in sentence
    ]


def prediction(predictor: Predictor, sample: Sample, parts: Parts, label: Any) -> tuple[dict[str, Any], list[int]]:
    """The data's fields on the text and its classes, and the numbers of the classes to explain.

    The classes that were asked for come first, and then the likeliest others, which the page can switch to.
    """
    calibration, labels = predictor.calibration, predictor.classes.values.tolist()
    probabilities = calibration.probabilities(parts)
    decision = calibration.decide(probabilities)[0]
    order = np.argsort(-probabilities[0], kind="stable").tolist()
    predicted = [i for i in order if decision[i]] if predictor.classes.multilabel else [int(decision)]
    data: dict[str, Any] = {
        "text": str(sample.text),
        "predicted": [labels[i] for i in predicted],
        "classes": [
            {"label": labels[i], "probability": float(probabilities[0, i])}
            | ({"threshold": calibration.thresholds[i]} if predictor.classes.multilabel else {})
            for i in order
        ],
        "calibrated": predictor.record.validation_scores is not None,
        "words": _words(predictor, sample),
    }
    if predictor.pairs:
        data["second_start"] = len(sample.text) - len(sample.texts[1])
        layout = predictor.record.layout
        if layout.text_columns:
            data["columns"] = [" + ".join(layout.text_columns), layout.pair_column]
    asked = [predictor.classes.number(label)] if label is not None else predicted[:MAX_EXPLAINED] or order[:1]
    count = min(MAX_EXPLAINED, max(MAX_CONTRIBUTIONS // (len(data["words"]) + 1), len(asked), 2))
    return data, list(dict.fromkeys([*asked, *order]))[:count]


def contributions(
    predictor: Predictor, data: dict[str, Any], label: Any, explained: list[int], ends: np.ndarray, shares: Parts
) -> dict[str, Any]:
    """The data's entries for the classes ``explained``, which :func:`prediction` listed for ``label``.

    ``ends`` has the logits of the text and of no text. Each part's ``shares`` are ``[words, explained]``.
    """
    labels, entries = predictor.classes.values.tolist(), []
    for column, number in enumerate(explained):
        odds, empty = log_odds(ends, number, predictor.classes.multilabel).tolist()
        parts = {name: values[:, column].tolist() for name, values in shares.items()}
        words = np.sum(list(parts.values()), axis=0).tolist()
        entries.append({"label": labels[number], "log_odds": odds, "baseline": empty, "words": words, "parts": parts})
    asked = 1 if label is not None else max(len(data["predicted"]), 1)
    return {"contributions": entries[:asked], "alternatives": entries[asked:]}


def without(text: str, words: Iterable[Mapping[str, Any]]) -> str:
    """The text with spaces in place of some of the data's words, so that lines wrap as they did."""
    characters = list(text)
    for word in words:
        characters[word["start"] : word["end"]] = " " * (word["end"] - word["start"])
    return "".join(characters)
