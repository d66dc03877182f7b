"""Makes DGL importable beside a current torch, and says what needs it where it is missing.

DGL 2.1 to 2.3 import graphbolt, which needs ``torchdata.datapipes`` and a library built for one
exact torch. Nothing here uses graphbolt, so an empty module stands in wherever it cannot load.
"""

import sys
from importlib import import_module, metadata, util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .errors import UnavailableError

if TYPE_CHECKING:
    from dgl import DGLGraph
else:
    DGLGraph = "dgl.DGLGraph"  # for annotations, which must not import DGL


def _folder(package: str) -> Path | None:
    spec = util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def torch_release() -> str:
    """The installed torch as DGL's libraries name it: 2.3.1 for 2.3.1+cu121, and for conda-forge's 2.3.1.post100."""
    return metadata.version("torch").partition("+")[0].partition(".post")[0]


def built_for() -> list[str]:
    """The releases of torch that the installed DGL has a graphbolt library for."""
    dgl = _folder("dgl")
    libraries = (dgl / "graphbolt").glob("*graphbolt_pytorch_*") if dgl else ()
    return sorted(library.stem.rpartition("_")[2] for library in libraries)


def graphbolt_is_broken() -> bool:
    """Whether ``import dgl`` would fail on graphbolt, judged without importing DGL or torch."""
    dgl = _folder("dgl")
    if dgl is None or not (dgl / "graphbolt").is_dir():
        return False
    try:
        version = tuple(int(part) for part in metadata.version("dgl").split(".")[:2])
        torch = torch_release()
    except (metadata.PackageNotFoundError, ValueError):
        return False
    if not (2, 1) <= version <= (2, 3):
        return False
    torchdata = _folder("torchdata")
    has_datapipes = torchdata is not None and (torchdata / "datapipes").is_dir()
    return not (has_datapipes and torch in built_for())


def prepare() -> None:
    """Put the stand-in in place, unless DGL is already imported or needs none."""
    if "dgl" not in sys.modules and graphbolt_is_broken():
        sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))


def require_dgl(feature: str) -> ModuleType:
    """The ``dgl`` module, for a ``feature`` that cannot do without it."""
    try:
        return import_module("dgl")
    except ModuleNotFoundError as error:
        if error.name != "dgl":
            raise
        raise UnavailableError(
            f"{feature} needs DGL, which is not installed. Run `pip install dgl` under Python 3.10 to 3.12; "
            "it has no wheel for later versions."
        ) from None
