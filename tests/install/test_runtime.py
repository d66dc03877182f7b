"""What the runtime install does, and how it refuses the rest. scripts/check-runtime makes a real one."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from dgl_textssl import load_predictor
from dgl_textssl._native import cpu_module
from dgl_textssl.cli import main

FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "format-2"
MODELS = sorted(file.parent for file in FORMAT_2.glob("*/expected.json"))
HEAVY = ["torch", "dgl", "transformers", "sklearn", "scipy", "nltk"]
WITHOUT_HEAVY = f"import sys; sys.modules.update(dict.fromkeys({HEAVY}))\n"

needs_kernels = pytest.mark.skipif(cpu_module() is None, reason="the runtime install needs the CPU kernels")


def python(program, *arguments, **options):
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, **options)


def textssl(*arguments, **options):
    return python(WITHOUT_HEAVY + "from dgl_textssl.cli import main; sys.exit(main())", *arguments, **options)


@needs_kernels
def test_released_models_answer_as_they_did_and_import_nothing_heavy_even_where_it_is_installed(tmp_path):
    program = f"""if True:
        import json, pathlib, sys
        from dgl_textssl import load_predictor
        for folder in map(pathlib.Path, sys.argv[1:]):
            model = load_predictor(folder / "model", "cpu")
            texts = json.loads((folder / "expected.json").read_bytes())["texts"]
            print(json.dumps([model.classes_.tolist(), model.predict_proba(texts).tolist()]))
        assert not sys.modules.keys() & {HEAVY}
    """
    done = python(program, *MODELS, env=os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)})
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    for folder, line in zip(MODELS, done.stdout.splitlines(), strict=True):
        (classes, probabilities), known = json.loads(line), json.loads((folder / "expected.json").read_bytes())
        assert classes == known["classes"]
        np.testing.assert_allclose(probabilities, known["probabilities"], atol=1e-4)


@needs_kernels
@pytest.mark.parametrize("name", ["textssl", "hgat"])
def test_the_command_predicts(name):
    text, model = "The oil barrel left the refinery.", FORMAT_2 / name / "model"
    done = textssl("predict", model, "-", "--format", "jsonl", input=text)
    assert json.loads(done.stdout)["label"] == load_predictor(model).predict([text])[0]


@needs_kernels
def test_what_only_asks_a_model_answers_as_in_the_full_install(tmp_path, capsys):
    model, texts = FORMAT_2.with_name("format-3") / "hgat" / "model", ["Oil rose.", "The ship left.", "Wheat fell."]
    label = load_predictor(model).predict(texts[:1])[0]
    (tmp_path / "new.jsonl").write_text("".join(json.dumps({"text": text, "label": label}) + "\n" for text in texts))
    (tmp_path / "pile.txt").write_text("\n".join(texts))
    for arguments in (
        ["evaluate", model, tmp_path / "new.jsonl", "--json"],
        ["explain", model, texts[0], "--json"],
        ["suggest", tmp_path / "pile.txt", "--using", model, "--rows", "2", "--format", "jsonl"],
    ):
        assert main(list(map(str, arguments))) == 0
        assert textssl(*arguments).stdout == capsys.readouterr().out != ""


@pytest.mark.parametrize(
    ("arguments", "purpose"),
    [
        (["train", Path(__file__).parents[2] / "examples" / "tickets.csv", "--out", "model"], "train"),
        (["explain", FORMAT_2 / "textssl" / "model", "Oil rose."], "explain"),
        (["suggest", "-"], "suggest"),
        (["predict", FORMAT_2 / "hgat" / "model", "-", "--device", "cuda"], "The device cuda"),
    ],
)
def test_what_needs_the_full_install_names_it(arguments, purpose, tmp_path):
    done = textssl(*arguments, input="Oil rose.", cwd=tmp_path)
    assert done.returncode == 1 and not list(tmp_path.iterdir())
    assert f"error: {purpose} needs the full install" in done.stderr and "without TEXTSSL_INSTALL" in done.stderr


@pytest.mark.parametrize("name", ["TextSSLClassifier", "SparseStructureLayer", "ops"])
def test_a_name_of_the_full_install_fails_as_an_import_does(name):
    program = f"try: from dgl_textssl import {name}\nexcept ImportError as error: print(error)"
    assert f"{name} needs the full install" in python(WITHOUT_HEAVY + program).stdout


def test_a_predictor_can_be_sent_to_another_process():
    model, texts = load_predictor(FORMAT_2 / "hgat" / "model", "cpu"), ["Oil rose.", ""]
    expected = model.predict_proba(texts)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(texts), expected)


def test_the_switch_leaves_out_the_heavy_requirements_and_cuda(setup, monkeypatch):
    monkeypatch.setenv("TEXTSSL_INSTALL", "runtime")
    names = {Requirement(need).name for need in setup.requirements()}
    assert "onnxruntime" in names and names.isdisjoint([*HEAVY, "scikit-learn"])
    assert "TEXTSSL_INSTALL=runtime" in setup.why_no_cuda()
    monkeypatch.setenv("TEXTSSL_INSTALL", "small")
    with pytest.raises(SystemExit, match="must be full or runtime"):
        setup.requirements()


@needs_kernels
def test_evaluate_imports_neither_torch_nor_scikit_learn(tmp_path):
    model, text = FORMAT_2 / "textssl" / "model", "The oil barrel left the refinery."
    (tmp_path / "test.jsonl").write_text(json.dumps({"text": text, "label": load_predictor(model).predict([text])[0]}))
    program = "import sys, dgl_textssl.cli as cli; cli.main(); assert not sys.modules.keys() & {'torch', 'sklearn'}"
    done = python(program, "evaluate", model, tmp_path / "test.jsonl", "--json", "--report", tmp_path / "page.html")
    assert (done.returncode, json.loads(done.stdout)["accuracy"]) == (0, 1)
