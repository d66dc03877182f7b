"""TextSSL as a scikit-learn classifier."""

from dataclasses import dataclass

from ..common.estimator import TextClassifier
from . import train
from .explain import explain
from .predictor import TextSSLPredictor


@dataclass(kw_only=True, eq=False, repr=False)
class TextSSLClassifier(TextClassifier):
    """Classify documents by a graph of each one's words, with learned edges between its sentences.

    Given pairs of texts, it learns edges between the two.

    Parameters
    ----------
    preset : {"default", "paper", "accurate"}
        Gives a value to each setting that is left at None. ``textssl train --help`` and the guide
        describe the settings; after ``fit`` they stand in ``settings_``.
    class_weight : None, "balanced" or dict
        Weights the classes in the loss, for skewed corpora.
    tokenizer : callable, optional
        Turns one sentence into its words, in place of the built-in rules.
    device : str
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    random_state : int, optional
    verbose : bool
        Show progress bars.
    capture : "auto" or bool
        Train with the static step, which a GPU replays as one CUDA graph. ``"auto"`` does so on a GPU, and where that
        fails it says why and takes eager steps. ``True`` raises instead, and on a CPU runs the same step uncaptured.

    Attributes
    ----------
    classes_ : ndarray
    history_ : list of dict
        Each epoch's ``loss``, ``val_loss`` and ``val_accuracy``.
    best_epoch_ : int
    validation_scores_ : dict or None
        What :meth:`evaluate` gave on the validation texts.

    Examples
    --------
    >>> texts = ["Oil rose. Refiners gained.", "Wheat fell. Farmers sold."] * 20
    >>> clf = TextSSLClassifier(vectors="none", random_state=0).fit(texts, ["crude", "grain"] * 20)
    >>> clf.predict(["Refiners bought oil."]).tolist()
    ['crude']
    """

    __module__ = "dgl_textssl"  # pickles then hold the public name
    method = train
    predictor_class = TextSSLPredictor
    _explain = explain

    batch_size: int | None = None
    average: bool | None = None
    k: int | None = None
    temperature: float | None = None
    threshold: float | None = None
    reg_weight: float | None = None
    window: int | None = None
    graph: str | None = None
    whiten: bool | None = None
    word_dropout: float | None = None
    positions: bool | None = None
    readout: str | None = None
    linear: bool | None = None
    sentence_vectors: bool | str | None = None
    backend: str | None = None
    capture: bool | str = "auto"
