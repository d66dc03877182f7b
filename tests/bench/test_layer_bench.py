"""`python -m bench layer` times only a layer that is right."""

import json

import pytest

from bench import layer
from dgl_textssl.nn import joint, selector

SMALL = ["--device", "cpu", "--graphs", "2", "--size", "20", "--seconds", "0", "--contenders", "eager"]


def test_it_writes_a_record_and_a_table(tmp_path, capsys):
    layer.main([*SMALL, "--json", str(tmp_path / "layer.json")])
    assert json.loads((tmp_path / "layer.json").read_text())["contenders"]["eager"]["median"] > 0
    assert "| The layer |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("module", "name", "spoil", "message"),
    [
        (selector, "directions", lambda pair: pair[::-1], "wrong neighbours"),
        (joint, "gather_messages", lambda out: 1.01 * out - 0.01 * out.detach(), "wrong result or gradient"),
    ],
)
def test_a_wrong_layer_is_not_timed(monkeypatch, module, name, spoil, message):
    right = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: spoil(right(*arguments)))
    with pytest.raises(SystemExit, match=message):
        layer.main(SMALL)
