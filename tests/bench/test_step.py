import copy
import json
import pickle

import numpy as np
import pytest
import torch

from bench import __main__ as command
from bench import measure
from bench.step import rivals, run
from bench.step.ours import batches_of, trainer_for
from dgl_textssl.classifiers.textssl.network import Batch
from tests.classifiers.corpora import corpus

pytestmark = pytest.mark.usefixtures("brief")
FORMS = [(rivals.Graphs, rivals.stock_forward), (rivals.Padded, rivals.padded_forward)]


def prepared(device):
    texts, labels = corpus(64)
    texts[3], texts[40] = "", " ".join(texts[:4])  # an empty document, and a batch of another width
    trainer = trainer_for(texts, labels, vectors="none", hidden=16, capture=False, device=device)
    return trainer.task.model, batches_of(trainer, labels)


@pytest.fixture(scope="module")
def on_cpu():
    return prepared("cpu")


def learns(name, model, batches):
    trained = copy.deepcopy(model)
    steps = run.rival_steps(name, trained, batches)
    before = run.loss_on(batches, trained)
    for _ in range(5):
        steps()
    return run.loss_on(batches, trained) < before


@pytest.mark.parametrize("name", ["dgl", "padded", "compiled reduce-overhead"])
def test_a_rival_is_valid_and_learns(name, on_cpu, traced_only):
    assert learns(name, *on_cpu)


@pytest.mark.gpu
def test_every_replayed_rival_learns_on_a_gpu():
    found = run.compare(*corpus(64), list(run.REPLAYED), measure.use("cuda"), vectors="none", hidden=16)
    assert all(found["steps"][name]["median"] > 0 for name in run.REPLAYED)


def test_the_rival_that_frees_cublas_workspaces_is_sent_to_its_own_process(monkeypatch, traced_only):
    sent = []

    def isolated(*call):
        function, *arguments = pickle.loads(pickle.dumps(call))
        sent.append(arguments[0])
        return function(*arguments)

    monkeypatch.setattr(run, "isolated", isolated)
    monkeypatch.setattr(run, "product_rate", lambda device: 1e9)
    monkeypatch.setattr(measure, "CALLS", 8)
    names = ["padded", "compiled reduce-overhead"]
    found = run.compare(*corpus(32), names, torch.device("cpu"), vectors="none", hidden=16)
    assert sent == names[1:] and all(found["steps"][name]["median"] > 0 for name in names)


@pytest.mark.parametrize("form, forward", FORMS)
def test_a_rivals_regulariser_is_ours_on_average(on_cpu, form, forward):
    model, (_, batch) = on_cpu
    model, theirs = copy.deepcopy(model).train().requires_grad_(False), form.of(batch)
    ours = sum(model(Batch(batch.structure, batch.vectors, batch.word), True).reg_loss for _ in range(40))
    assert 0.9 < sum(forward(model, theirs)[1] for _ in range(40)) / ours < 1.1


def test_a_rival_with_other_logits_is_not_timed(on_cpu, monkeypatch):
    right = rivals.Padded.of
    monkeypatch.setattr(rivals.Padded, "of", lambda batch: right(batch)._replace(adjacency=3 * right(batch).adjacency))
    with pytest.raises(AssertionError, match="not close"):
        run.rival_steps("padded", *on_cpu)


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "product_rate", lambda device: 1e9)
    monkeypatch.setattr(measure, "CALLS", 8)
    rows = (json.dumps({"text": text, "label": label}) for text, label in zip(*corpus(60), strict=True))
    (tmp_path / "data.jsonl").write_text("\n".join(rows))
    return ["step", "--data", str(tmp_path / "data.jsonl"), "--vectors", "none", "--hidden", "16", "--device", "cpu"]


def test_the_command_times_each_step_and_an_epoch(arguments, tmp_path, capsys):
    command.main([*arguments, "--steps", "1", "--rivals", "padded", "--json", str(tmp_path / "step.json")])
    record = json.loads((tmp_path / "step.json").read_text())
    assert list(record["steps"]) == ["static", "eager", "fallback", "padded"] and record["floor"] > 0
    assert "for an epoch of 48 documents" in capsys.readouterr().out


def test_a_step_that_does_not_learn_gets_no_figure(arguments, monkeypatch):
    monkeypatch.setattr(run, "rival_steps", lambda *arguments: lambda: torch.zeros(1))
    with pytest.raises(AssertionError, match="the padded step did not learn"):
        command.main([*arguments, "--steps", "1", "--rivals", "padded"])


def test_the_sample_has_the_corpus_lengths():
    texts = ["x" * length for length in np.random.default_rng(1).permutation(100)]
    assert sorted(len(texts[row]) for row in run.sample_rows(texts, 5)) == [10, 30, 50, 70, 90]


def test_more_steps_than_the_data_holds_are_refused(arguments, capsys):
    with pytest.raises(SystemExit):
        command.main([*arguments, "--steps", "2"])
    assert "--steps must be from 1 to 1" in capsys.readouterr().err
