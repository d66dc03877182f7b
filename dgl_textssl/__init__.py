"""Graph-based text classification on DGL and PyTorch.

The names in ``__all__``, those in ``dgl_textssl.ops.__all__`` and ``dgl_textssl.errors`` are the public
surface. They load on first use, so importing the package costs neither torch nor DGL.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _dgl, _install, _old_pickles

if TYPE_CHECKING:
    from .classifiers.audit import audit
    from .classifiers.hgat.classifier import HGATClassifier
    from .classifiers.loading import load, load_predictor
    from .classifiers.suggest import suggest
    from .classifiers.textssl.classifier import TextSSLClassifier
    from .graphs.dataset import DocumentDataset
    from .graphs.document import document_graph
    from .nn.hgat import HGATConv
    from .nn.homogeneous import to_homogeneous
    from .nn.joint import JointConv
    from .nn.layer import SparseStructureLayer
    from .nn.selector import EdgeSelector
    from .nn.structure import Structure

__version__ = "0.3.0"
__all__ = [
    "DocumentDataset",
    "EdgeSelector",
    "HGATClassifier",
    "HGATConv",
    "JointConv",
    "SparseStructureLayer",
    "Structure",
    "TextSSLClassifier",
    "audit",
    "document_graph",
    "load",
    "load_predictor",
    "suggest",
    "to_homogeneous",
]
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

_dgl.prepare()
_old_pickles.register_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _install.needing_full(name):
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
