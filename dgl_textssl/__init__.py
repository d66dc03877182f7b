"""Graph-based text classification on DGL and PyTorch.

The names in ``__all__``, those in ``dgl_textssl.ops.__all__`` and ``dgl_textssl.errors`` are the public
surface. They load on first use, so importing the package costs neither torch nor DGL.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _dgl, _install, _old_pickles

if TYPE_CHECKING:
    from .classifiers.audit import audit as audit
    from .classifiers.hgat.classifier import HGATClassifier as HGATClassifier
    from .classifiers.loading import load as load
    from .classifiers.loading import load_predictor as load_predictor
    from .classifiers.suggest import suggest as suggest
    from .classifiers.textssl.classifier import TextSSLClassifier as TextSSLClassifier
    from .graphs.dataset import DocumentDataset as DocumentDataset
    from .graphs.document import document_graph as document_graph
    from .nn.hgat import HGATConv as HGATConv
    from .nn.homogeneous import to_homogeneous as to_homogeneous
    from .nn.joint import JointConv as JointConv
    from .nn.layer import SparseStructureLayer as SparseStructureLayer
    from .nn.selector import EdgeSelector as EdgeSelector
    from .nn.structure import Structure as Structure

__version__ = "0.3.0"
_HOMES = {
    "DocumentDataset": "graphs.dataset",
    "EdgeSelector": "nn.selector",
    "HGATClassifier": "classifiers.hgat.classifier",
    "HGATConv": "nn.hgat",
    "JointConv": "nn.joint",
    "SparseStructureLayer": "nn.layer",
    "Structure": "nn.structure",
    "TextSSLClassifier": "classifiers.textssl.classifier",
    "audit": "classifiers.audit",
    "document_graph": "graphs.document",
    "load": "classifiers.loading",
    "load_predictor": "classifiers.loading",
    "suggest": "classifiers.suggest",
    "to_homogeneous": "nn.homogeneous",
}
__all__ = list(_HOMES)

_dgl.prepare()
_old_pickles.register_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _install.needing_full(name):
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
