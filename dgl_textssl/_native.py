"""Loads the extension modules that were built, or says why one is missing. It needs no torch."""

import functools
import sys
from importlib import machinery, util
from pathlib import Path
from types import ModuleType

ABI = 11  # kAbi of csrc/common/problem.h
REBUILD = "run `pip install -e .` again in the source folder, or reinstall dgl_textssl"
_FOLDER = Path(__file__).with_name("ops")


def load(kind: str) -> ModuleType | str:
    """The module ``ops._cpu`` or ``ops._cuda``, or why there is none. A plain import would bring in torch."""
    name = f"{__package__}.ops._{kind}"
    if name not in sys.modules:
        spec = machinery.PathFinder.find_spec(name, [str(_FOLDER)])
        if spec is None or spec.loader is None:
            note = _FOLDER / f"_{kind}_missing.txt"
            return f"it was not built: {note.read_text(encoding='utf-8') if note.exists() else REBUILD}"
        try:
            module = util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError as error:
            return f"it does not load ({error}): {REBUILD}"
        sys.modules[name] = module
    if getattr(sys.modules[name], "ABI", None) != ABI:
        return f"it was built from another version of the source: {REBUILD}"
    return sys.modules[name]


@functools.cache
def cpu_module() -> ModuleType | None:
    """The CPU extension, if it is usable."""
    module = load("cpu")
    return None if isinstance(module, str) else module
