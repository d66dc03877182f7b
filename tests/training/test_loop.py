from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from dgl_textssl.errors import ModelError
from dgl_textssl.training import loop
from dgl_textssl.training.checkpoint import Checkpoint, saved_run
from dgl_textssl.training.loop import Trainer, seeded
from dgl_textssl.training.objective import Objective
from dgl_textssl.training.task import Schedule, Task

CPU = torch.device("cpu")
SCHEDULE = Schedule(epochs=6, batch_size=8, learning_rate=0.1, weight_decay=0, decay=True, patience=0, monitor="loss")
X = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long().numpy()


def trainer(schedule=SCHEDULE, targets=Y, nan_from=None):
    with seeded(CPU, 0):
        model = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 2))

    def forward(rows, seeds):
        return model(X[rows]), torch.tensor(torch.nan) if len(result.history) == nan_from else None

    task = Task(model, forward, lambda rows: model(X[rows]), Objective(targets), np.arange(40), np.arange(40, 60))
    result = Trainer(task, schedule, 0, CPU)
    return result


def validation_loss(run):
    return run.task.objective.totals(run.task.logits(run.task.val), run.task.val)[0] / 20


def test_it_stops_early_and_returns_to_the_best_epoch():
    run = trainer(replace(SCHEDULE, patience=2), np.concatenate([Y[:40], 1 - Y[40:]]))
    history = run.run()
    assert len(history) == 3 and validation_loss(run) == history[0]["val_loss"] < history[2]["val_loss"]


def test_a_loss_that_turns_nan_keeps_the_best_epoch():
    run = trainer(nan_from=2)
    with pytest.warns(RuntimeWarning, match="epoch 3. Training stopped and kept epoch 2"):
        history = run.run()
    assert validation_loss(run) == history[1]["val_loss"]


@pytest.mark.parametrize("stop", [3, 5, 6, 18, 30])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, stop):
    schedule = replace(SCHEDULE, average=stop % 2 == 0)

    def interrupt(done, total, note):
        if done == stop:
            raise KeyboardInterrupt

    checkpoint, whole, resumed = Checkpoint(tmp_path / "state", {}), trainer(schedule), trainer(schedule)
    with pytest.raises(KeyboardInterrupt):
        trainer(schedule).run(checkpoint, interrupt)
    steps = []
    assert resumed.run(checkpoint, lambda done, *_: steps.append(done)) == whole.run()
    assert steps[0] == (stop - 1) // 5 * 5 + 1
    torch.testing.assert_close(resumed.task.model.state_dict(), whole.task.model.state_dict(), atol=0, rtol=0)


def test_a_checkpoint_is_written_first_last_and_whenever_enough_work_has_passed(tmp_path, monkeypatch):
    run, written = trainer(replace(SCHEDULE, epochs=9)), []
    monkeypatch.setattr(loop, "WORK_PER_WRITE", 30)
    monkeypatch.setattr(loop, "monotonic", lambda: 10 * len(run.history) + len(written))  # a write takes a second
    monkeypatch.setattr(Checkpoint, "save", lambda self, groups, state: written.append(len(state["history"])))
    run.run(Checkpoint(tmp_path / "state", {}))
    assert written == [1, 4, 7, 9]


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_fp16_skips_the_steps_that_overflow_and_learns_what_fp32_does(backend):
    schedule = replace(SCHEDULE, backend=backend, weight_decay=0.01)
    full, half, overflowing = (trainer(replace(schedule, precision=name)) for name in ("fp32", "fp16", "fp16"))
    half.steps.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**8)
    overflowing.steps.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
    for run in full, half, overflowing:
        run.run()
    torch.testing.assert_close(half.update.parameters, full.update.parameters, atol=0.01, rtol=0)
    skipped = 24 - np.log2(overflowing.steps.scaler.get_scale())
    assert skipped > 3 and overflowing.update.steps.tolist() == [30 - skipped] * 2


def test_an_encoder_has_its_own_rate_and_no_l2():
    task = trainer().task
    task.model.encoder = torch.nn.Linear(1, 1, bias=False)  # the loss does not depend on it
    task.model.forward = lambda x: task.model[1](x)
    unused, used = task.model.encoder.weight.clone(), task.model[1].weight.clone()
    schedule = replace(SCHEDULE, weight_decay=0.1, encoder_learning_rate=0.1)
    Trainer(replace(task, encoder=task.model.encoder), schedule, 0, CPU).epoch(task.train)
    assert torch.equal(task.model.encoder.weight, unused) and not torch.equal(task.model[1].weight, used)
    used, schedule = task.model[1].weight.clone(), replace(schedule, encoder_learning_rate=0)
    Trainer(replace(task, encoder=task.model[1]), schedule, 0, CPU).epoch(task.train)
    assert torch.equal(task.model[1].weight, used) and not torch.equal(task.model.encoder.weight, unused)


def test_an_unasked_for_or_damaged_checkpoint_is_refused(tmp_path):
    path = tmp_path / "state"
    trainer().run(Checkpoint(path, {"hidden": 4}))
    assert saved_run(path, resume=True) == {"hidden": 4}
    with pytest.raises(ModelError, match="Resume the run"):
        saved_run(path, resume=False)
    whole = path.read_bytes()
    for content in whole[:-9], whole[:-1] + bytes([whole[-1] ^ 1]), b"":
        path.write_bytes(content)
        with pytest.raises(ModelError, match="damaged"):
            saved_run(path, resume=True)


def test_averaging_keeps_the_mean_and_leaves_the_steps_alone():
    plain, averaged = (trainer(replace(SCHEDULE, average=average)) for average in (False, True))
    weights = []
    history = plain.run(advance=lambda *_: weights.append(plain.task.model[1].weight.detach().clone()))
    assert [row["loss"] for row in averaged.run()] == [row["loss"] for row in history]
    mean = 0
    for step, weight in enumerate(weights):
        mean += (weight - mean) * 5 / (step + 5)
    torch.testing.assert_close(averaged.task.model[1].weight, mean)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_class_weights_move_the_optimum_but_no_text_outweighs_another(smoothing, backend):
    weight = np.array([0.1, 1.0, 100.0])
    objective = Objective(np.array([0] * 7 + [1] * 2 + [2]), weight, smoothing, backend=backend)
    best = (1 - smoothing) * np.array([0.7, 0.2, 0.1]) * weight + smoothing / (1 / weight).sum()
    logits = torch.tensor(best).log().repeat(10, 1).requires_grad_()
    objective.loss(logits, torch.from_numpy(objective.targets), torch.ones(10)).backward()
    assert logits.grad.sum(0).abs().max() < 1e-5 and logits.grad.abs().max() < 1


@pytest.mark.parametrize("labels", [Y, np.stack([Y, 1 - Y], 1).astype(bool)])
def test_the_loss_is_torchs_and_leaves_padding_out(labels):
    logits, target = X[:, :2], torch.from_numpy(labels)
    if labels.ndim == 1:
        expected = functional.cross_entropy(logits[:40], target[:40], reduction="sum", label_smoothing=0.1)
    else:
        expected = functional.binary_cross_entropy_with_logits(logits[:40], target[:40] * 0.9 + 0.05, reduction="sum")
    present = (torch.arange(60) < 40).float()
    torch.testing.assert_close(Objective(labels, smoothing=0.1).loss(logits, target, present), expected)
