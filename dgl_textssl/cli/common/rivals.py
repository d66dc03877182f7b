"""What ``textssl train`` says of the simple rivals, and of its choice of sentence vectors."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._threads import cpu_threads
from .classes import distinct
from .training_data import Part

SVM = "TF-IDF + SVM"
FROM_NAMES = ("Nearest name", "Regression on names and labels")
MOST_CHARACTERS = 3_000_000  # of a corpus on which the slower rivals run too
TIMED_TEXTS = 50


def _encoding(predictor: Any, characters: int) -> Callable[[list[str]], Any] | None:
    """The regression's vectors, if training has cached them, or if a model that it used can give them soon."""
    from ...classifiers.textssl.sentence import opening
    from ...classifiers.textssl.sentence_training import AFFORDABLE, sentence_encoder
    from ...text import names_transformer

    settings, choice = predictor.settings, predictor.record.sentence_vectors or {}
    if predictor.kind == "hgat" and predictor.reader.encoder and not settings.finetune:
        return partial(predictor.reader.encoder.text_features, cache=True)
    is_cached = choice.get("used") or ("with" in choice and "sample" not in choice)
    if not (is_cached or (characters <= AFFORDABLE * cpu_threads() and names_transformer(settings.vectors))):
        return None
    encoder = predictor.sentence.encoder if choice.get("used") else sentence_encoder(settings, predictor.device)
    # Unlike our model, it has no other part to read a closing question mark, and scores lower without it.
    return lambda texts: encoder.text_features([opening(text, "stops") for text in texts], cache=True)


def rival_scores(predictor: Any, splits: list[Part]) -> dict[str, dict[str, Any]]:
    from ...classifiers import baseline
    from ...classifiers.common.samples import as_samples

    rivals: dict[str, Any] = {}
    if getattr(predictor, "descriptions", None) and not predictor.classes.multilabel:
        names = predictor.descriptions, predictor.classes.values.tolist()
        rivals |= zip(FROM_NAMES, baseline.name_scores(predictor.reader.vectors, names, *splits), strict=True)
    if len(distinct(splits[0][1])) < 2:  # the other rivals learn from labels alone
        return rivals
    rivals[SVM] = baseline.svm_scores(*splits)
    characters = sum(len(sample.text) for texts, _ in splits[:2] for sample in as_samples(texts))
    if not predictor.pairs and characters <= MOST_CHARACTERS:
        rivals["Character n-grams + SVM"] = baseline.character_scores(*splits)
        if encode := _encoding(predictor, characters):
            rivals["Sentence vectors + logistic regression"] = baseline.regression_scores(encode, *splits)
    return {name: scores for name, scores in rivals.items() if scores}


def describe_choice(predictor: Any, texts: list[Any]) -> str | None:
    """One line on the sentence vectors, if training considered them. Their cost is timed on some of ``texts``."""
    if not (choice := predictor.record.sentence_vectors):
        return None
    figure = "micro F1" if predictor.classes.multilabel else "accuracy"
    if "with" in choice:
        gain = f"on {choice['texts']:,} held-out texts, {figure} went from {choice['without']:.1%} to "
        gain += f"{choice['with']:.1%} and the loss changed by {choice['loss_ratio'] - 1:+.1%}"
    elif "without" in choice:
        gain = f"held-out {figure} is {choice['without']:.1%} without them, which leaves them little to gain"
    else:
        gain = "no text was held out to measure their gain"
    if "sample" in choice:
        gain += f", in a trial on {choice['sample']:,} texts"
    if not choice["used"]:
        return f"Sentence vectors are left out: {gain}. --sentence-vectors adds them anyway."
    part, texts = predictor.sentence, texts[:: 1 + len(texts) // TIMED_TEXTS]
    megabytes = sum(array.nbytes for array in part.state()[1].values()) / 1e6
    part.logits(texts[:1])  # loads the encoder
    start = time.perf_counter()
    part.logits(texts)
    milliseconds = 1000 * (time.perf_counter() - start) / len(texts)
    cost = f"They cost {megabytes:,.0f} MB and about {milliseconds:,.1f} ms a text"
    return f"Sentence vectors are used: {gain}. {cost}; --no-sentence-vectors leaves them out."
