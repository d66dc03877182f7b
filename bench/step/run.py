"""`python -m bench step`: one training step with its loss, Adam and weight averaging, ours against its rivals'."""

import argparse
import copy
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from dgl_textssl.errors import TextSSLError

from .. import measure, records
from ..runs import isolated, parts
from . import report, rivals
from .ours import BATCH, Batch, batches_of, trainer_for

OURS = {"static": {"capture": True}, "eager": {"capture": False}, "fallback": {"capture": False, "backend": "torch"}}
# The mode of torch.compile for each rival. A name's first word is the one that --rivals takes.
RIVALS = {"dgl": None, "padded": None, "compiled": "default"}
REPLAYED = {"padded captured": None, "compiled captured": "default", "compiled reduce-overhead": "reduce-overhead"}
STEPS = {"cpu": 6, "cuda": 32}  # in one timed call


def _complete(model: nn.Module) -> nn.Module:
    """A copy that selects every candidate whatever the noise, so that all contenders must give the same logits."""
    model = copy.deepcopy(model).eval()
    model.layers[0].selector.threshold = 0.0
    return model.requires_grad_(False)


def _validate(logits: Tensor, model: nn.Module, batch: Batch) -> None:
    torch.testing.assert_close(logits, batch.logits(_complete(model)), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def loss_on(batches: list[Batch], model: nn.Module) -> float:
    model = copy.deepcopy(model).eval()
    return sum(F.cross_entropy(batch.logits(model), batch.target).item() for batch in batches)


def rival_steps(name: str, model: nn.Module, batches: list[Batch]) -> measure.Work:
    """A validated function that trains ``model`` on each batch once."""
    form, forward = (rivals.Graphs, rivals.stock_forward) if name == "dgl" else (rivals.Padded, rivals.padded_forward)
    prepared = [(form.of(batch), batch.target) for batch in batches]
    _validate(forward(_complete(model), prepared[0][0])[0], model, batches[0])
    mode, capture = (RIVALS | REPLAYED)[name], name.endswith("captured")
    steps = rivals.training(model, forward, prepared, compile_mode=mode, capturable=capture)
    if capture:
        return measure.captured(steps, batches[0].vectors.device)
    steps()  # a rival that cannot compile or does not fit fails here, and not among the others' calls
    return steps


def product_rate(device: torch.device) -> float:
    """Floating-point operations a second in a large square product."""
    size = 1024 if device.type == "cpu" else 8192
    a, b, out = torch.randn(3, size, size, device=device)
    timings = measure.time_calls({"torch": lambda: torch.mm(a, b, out=out)}, device)
    return 2 * size**3 / timings["torch"]["low"]


def sample_rows(texts: list[str], count: int) -> np.ndarray:
    """Rows in a random order whose lengths spread like the corpus's, since a step's time follows the lengths."""
    by_length = np.argsort([len(text) for text in texts], kind="stable")
    return np.random.default_rng(0).permutation(by_length[(2 * np.arange(count) + 1) * len(texts) // (2 * count)])


def time_epoch(texts: list[str], labels: list[Any], name: str, device: torch.device, **settings: Any) -> dict[str, Any]:
    trainer = trainer_for(texts, labels, device=str(device), **settings, **OURS[name])
    order = np.random.default_rng(0).permutation(len(texts))
    timing = measure.time_calls({name: partial(trainer.epoch, order)}, device)[name]
    return {"step": name, "documents": len(texts), **timing}


def compare(
    texts: list[str], labels: list[Any], names: Sequence[str], device: torch.device, **settings: Any
) -> dict[str, Any]:
    """Seconds for a step of each contender, and for its arithmetic. ``texts`` make a whole number of batches."""
    trainers = {name: trainer_for(texts, labels, device=str(device), **settings, **own) for name, own in OURS.items()}
    order, steps = np.arange(len(texts)), len(texts) // BATCH
    models = {name: trainer.task.model for name, trainer in trainers.items()}
    untrained = copy.deepcopy(models["eager"])
    batches = batches_of(trainers["eager"], labels)
    _validate(batches[0].logits(_complete(models["fallback"])), untrained, batches[0])
    with FlopCounterMode(display=False) as counter:
        trainers["fallback"].epoch(order)

    works = {name: partial(trainer.epoch, order) for name, trainer in trainers.items()}
    together = [name for name in names if not measure.needs_own_process(name)]
    found = _time(works, models, together, untrained, batches)
    for name in filter(measure.needs_own_process, names):
        found |= isolated(_time_alone, name, texts, labels, device, settings)
    return {"steps": found, "floor": counter.get_total_flops() / steps / product_rate(device)}


def _time_alone(
    name: str, texts: list[str], labels: list[Any], device: torch.device, settings: dict[str, Any]
) -> dict[str, Any]:
    """One rival, on the same batches and from the same weights, in a process that holds no other CUDA graph."""
    trainer = trainer_for(texts, labels, device=str(measure.use(device)), **settings, **OURS["eager"])
    untrained = copy.deepcopy(trainer.task.model)
    return _time({}, {}, [name], untrained, batches_of(trainer, labels))


def _time(
    works: dict[str, measure.Work],
    models: dict[str, nn.Module],
    names: Sequence[str],
    untrained: nn.Module,
    batches: list[Batch],
) -> dict[str, Any]:
    """Add the rivals ``names`` to ``works`` and their ``models``, and time a step of each."""
    found: dict[str, Any] = {}
    for name in names:
        print(f"Preparing {report.NAMES[name]} ...", file=sys.stderr)
        try:
            models[name] = copy.deepcopy(untrained)
            works[name] = rival_steps(name, models[name], batches)
        except measure.obstacles() as error:
            found[name] = measure.skipped(error)
    print("Timing ...", file=sys.stderr)
    before = loss_on(batches, untrained)
    for name, timing in measure.time_calls(works, batches[0].vectors.device).items():
        if not loss_on(batches, models[name]) < before:
            raise AssertionError(f"No time is reported, because the {name} step did not learn its batches.")
        found[name] = {
            key: value if key == "calls" or value is None else value / len(batches) for key, value in timing.items()
        }
    return found


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench step", description=__doc__)
    add = parser.add_argument
    add("--data", default="r8", help="a benchmark's name, or a file with one label a text")
    add("--hidden", type=int, default=96)
    add("--vectors", help="in place of the default's, for a machine that cannot download those")
    add("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS), help="none: only ours")
    add("--steps", type=int, help=f"in one timed call; default: {STEPS['cpu']} on a CPU, {STEPS['cuda']} on a GPU")
    add("--device", type=torch.device, default=measure.default_device(), help="default: a GPU if any")
    add("--json", type=Path, help="default, where no option but --device is given: bench/results/step.json")
    options = parser.parse_args(arguments)
    if options.device.type not in STEPS:
        parser.error("--device must be cpu or a CUDA device")
    device = measure.use(options.device)
    if vars(options) == vars(parser.parse_args(["--device", str(options.device)])):
        options.json = records.default_path("step", device)
    steps = STEPS[device.type] if options.steps is None else options.steps
    names = [
        name for name in (RIVALS | REPLAYED if device.type == "cuda" else RIVALS) if name.split()[0] in options.rivals
    ]
    torch.manual_seed(0)
    try:
        texts, labels = parts(options.data)[0]
        if not 1 <= steps <= (most := len(texts) // BATCH):
            parser.error(f"--steps must be from 1 to {most}, as there are {len(texts)} training texts")
        rows, settings = sample_rows(texts, steps * BATCH), {"hidden": options.hidden, "vectors": options.vectors}
        found = compare([texts[row] for row in rows], [labels[row] for row in rows], names, device, **settings)
        faster = min(("static", "eager"), key=lambda name: found["steps"][name]["median"])
        found["epoch"] = time_epoch(texts, labels, faster, device, **settings)
    except TextSSLError as error:
        sys.exit(str(error))
    vectors = Path(options.vectors or "default").name
    record = {**records.origin(device), "data": Path(options.data).name, "hidden": options.hidden, "vectors": vectors}
    record |= {"steps_in_a_call": steps, **found}
    if options.json:
        records.write(options.json, record)
    print(f"Hardware: {record['hardware']}.\n\n{report.table(record)}")
