import importlib.util
from pathlib import Path

import pytest


@pytest.fixture
def setup():
    """setup.py as a module, with nothing run."""
    pytest.importorskip("setuptools")
    spec = importlib.util.spec_from_file_location("setup", Path(__file__).parents[2] / "setup.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
