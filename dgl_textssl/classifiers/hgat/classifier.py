"""HGAT as a scikit-learn classifier."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.estimator import TextClassifier
from . import train
from .explain import explain
from .predictor import HGATPredictor


@dataclass(kw_only=True, eq=False, repr=False)
class HGATClassifier(TextClassifier):
    """Classify short texts from a few labels, by a graph of all the texts with their topics and entities.

    Give :meth:`fit` the unlabelled texts too, with None or NaN as their label. New texts are labelled without
    retraining: each one is linked to the graph, which it does not change. With ``descriptions``, none needs a label.

    Parameters
    ----------
    preset, class_weight, tokenizer, device, random_state, verbose
        As for :class:`TextSSLClassifier`, which also has the same attributes after ``fit``.
    entities : str or path
        ``"corpus"`` for the terms and phrases of the texts themselves, a file of annotations, ``"none"``,
        or ``"tagme"``, which sends the training texts to that web service.
    node_columns : list of str, optional
        Categorical columns that each become a node type. ``X`` is then a data frame or a list of dicts, with the
        text under ``"text"``. A value that is missing or was not seen in training gives no edge.

    Examples
    --------
    >>> texts = ["oil prices", "wheat harvest", "oil refinery", "wheat mill", "refinery fire", "mill closes"]
    >>> clf = HGATClassifier(vectors="none", random_state=0).fit(texts, ["crude", "grain", None, None, None, None])
    >>> clf.predict(["a new refinery"]).tolist()
    ['crude']
    """

    __module__ = "dgl_textssl"  # pickles then hold the public name
    method = train
    predictor_class = HGATPredictor
    _explain = explain

    entities: str | os.PathLike[str] | None = None
    compact_encoder: bool | None = None
    attention: str | None = None
    attention_mix: float | None = None
    topics: int | None = None
    top_topics: int | None = None
    entity_threshold: float | None = None
    min_rho: float | None = None
    tagme_language: str | None = None
    neighbours: int | None = None
    adaptive_neighbours: bool | None = None
    self_training: float | None = None
    node_columns: Sequence[str] | None = None
