import sys

import pytest

from dgl_textssl import _dgl


@pytest.mark.parametrize(
    ("version", "files", "broken"),
    [
        ("1.1.3", [], False),
        ("2.1.0", ["dgl/graphbolt/libgraphbolt_pytorch_2.2.1.so", "torchdata/datapipes/x"], True),
        ("2.1.0", ["dgl/graphbolt/libgraphbolt_pytorch_2.9.0.so"], True),
        ("2.1.0+cu121", ["dgl/graphbolt/libgraphbolt_pytorch_2.9.0.so", "torchdata/datapipes/x"], False),
        ("2.3.0", ["dgl/graphbolt/libgraphbolt_pytorch_2.9.0.so", "torchdata/datapipes/x"], False),
        ("2.4.0", ["dgl/graphbolt/x"], False),
    ],
)
@pytest.mark.parametrize("torch", ["2.9.0+cpu", "2.9.0.post100"])
def test_graphbolt_is_replaced_only_where_it_cannot_load(tmp_path, monkeypatch, torch, version, files, broken):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(_dgl, "_folder", tmp_path.joinpath)
    monkeypatch.setattr(_dgl.metadata, "version", {"dgl": version, "torch": torch}.get)
    monkeypatch.setattr(_dgl, "sys", type(sys)("sys"))
    _dgl.sys.modules = {}
    _dgl.prepare()
    assert ("dgl.graphbolt" in _dgl.sys.modules) == broken
