"""Opening a saved model of either kind."""

import os
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .._install import needing_full
from ..errors import ModelError
from .common import storage

if TYPE_CHECKING:
    from .common.estimator import TextClassifier
    from .common.predictor import Predictor

_PREFIXES = {"textssl": "TextSSL", "hgat": "HGAT"}  # of each method's classes, which are imported only when needed


def classifier_class(kind: str) -> type["TextClassifier"]:
    with needing_full("Anything but prediction"):
        return getattr(import_module(f".{kind}.classifier", __package__), f"{_PREFIXES[kind]}Classifier")


def load_predictor(path: str | os.PathLike[str], device: Any = "auto", *, tokenizer: Any = None) -> "Predictor":
    """Open a saved model only to predict with it. On a CPU, that imports neither torch nor scikit-learn.

    The parameters are those of :func:`load`. The result has ``predict``, ``predict_proba``, ``familiarity`` and
    ``classes_``, which are as the estimator's.

    Examples
    --------
    >>> TextSSLClassifier(vectors="none").fit(["Oil rose.", "Wheat fell."], ["crude", "grain"]).save("model")
    >>> load_predictor("model").predict_proba(["Oil fell."]).shape
    (1, 2)
    """
    state, arrays = storage.read(path)
    if (kind := state["model"]) not in _PREFIXES:
        raise ModelError(f"{path} holds a {kind!r} model, which is newer than this release. Upgrade it.")
    predictor_class = getattr(import_module(f".{kind}.predictor", __package__), f"{_PREFIXES[kind]}Predictor")
    return predictor_class.restore(state, arrays, device, tokenizer)


def load(
    path: str | os.PathLike[str], device: Any = "auto", *, tokenizer: Callable[[str], Iterable[str]] | None = None
) -> "TextClassifier":
    """Open the model that ``save`` or ``textssl train`` wrote. No code in it is run.

    Parameters
    ----------
    path : path
        The model's folder.
    device : str
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. With ``"auto"``, a GPU runs only an encoder that ONNX
        Runtime cannot.
    tokenizer : callable, optional
        The function that the model was trained with, if any: a model cannot hold code.

    Examples
    --------
    >>> TextSSLClassifier(vectors="none").fit(["Oil rose.", "Wheat fell."], ["crude", "grain"]).save("model")
    >>> load("model").classes_.tolist()
    ['crude', 'grain']
    """
    predictor = load_predictor(path, device, tokenizer=tokenizer)
    return classifier_class(predictor.kind).from_predictor(predictor, device)
