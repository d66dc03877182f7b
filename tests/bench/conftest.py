import pytest
import torch

from bench import measure


@pytest.fixture
def brief(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(measure, "CALLS", 1)


@pytest.fixture
def traced_only(monkeypatch):
    """Generating code would take a minute. Tracing still finds a graph break or a shape that depends on data."""
    compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, mode=None, **options: compile(function, backend="eager", **options)
    )
