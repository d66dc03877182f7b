"""One contender on one workload: the checks, then the passes that are timed."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_textssl.ops import Selection

from .. import measure
from .contenders import CONTENDERS, REPLAYED, SLOPE, TEMPERATURE, Contender
from .workloads import Workload

Outcome = tuple[Selection, tuple[Tensor, ...]]


def forward(contender: Contender) -> Outcome:
    with torch.no_grad():
        return contender(), ()


def both(contender: Contender) -> Outcome:
    """Forward and backward, with a gradient at the outputs that the model uses."""
    result = contender()
    values = Selection(*(each.detach() for each in result))
    inputs = contender.work.query, contender.work.key
    return values, torch.autograd.grad((result.prob, result.edge_logit), inputs, (values.prob, values.edge_logit))


PASSES = {"forward": forward, "both": both}


def trial(name: str, work: Workload, passes: Iterable[str], seconds: float) -> dict[str, Any]:
    """Each pass's median seconds and its whole timing, and peak bytes. Or else why the contender cannot run."""
    device, timings, peak = work.query.device, {}, None
    try:
        contender = (CONTENDERS | REPLAYED)[name](work.with_new_leaves())
        validate(contender)
        if name in CONTENDERS and (peak := measure.peak_bytes(partial(both, contender), device)) is not None:
            peak += sum(tensor.nbytes for tensor in contender.stored)
        for which in passes:
            call = partial(PASSES[which], contender)
            if name.endswith("captured"):
                call = measure.captured(call, device)
            timings |= measure.time_calls({which: call}, device, seconds)
            if name in REPLAYED:
                validate_replay(contender.work, call)
    except measure.obstacles() as error:
        return measure.skipped(error)
    return {**{which: timing["median"] for which, timing in timings.items()}, "bytes": peak, "timings": timings}


def validate(contender: Contender) -> None:
    """Raise unless the edges, scores, noise and gradients agree with Eq. 8-11 in float64, on a sample of rows."""
    work = contender.work
    found, wanted = _check(work, contender())
    gradients = [torch.autograd.grad(score.log().sum(), (work.query, work.key)) for score in (found, wanted)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def validate_replay(work: Workload, replay: Callable[[], Outcome]) -> None:
    """Raise unless the very call that is timed gives right values, and draws new noise each time."""
    earlier = replay()[0].src.clone()
    result, gradients = replay()
    _require(not torch.equal(earlier, result.src), "a replay repeats its noise")
    _require(all(each.isfinite().all() and each.any() for each in gradients), "a replay's gradient is missing")
    _check(work, result)


def _check(work: Workload, padded: Selection) -> tuple[Tensor, Tensor]:
    """Check all but the gradients. Returns some edges' scores, as found and as they should be."""
    real = padded.src >= 0
    result = Selection(*(values[real] for values in padded[:4]), padded.edge_logit)
    device, nodes = work.query.device, len(work.query)
    graph = torch.repeat_interleave(work.sizes).to(device)
    _require((graph[result.src] == graph[result.dst]).all(), "an edge crosses graphs")
    _require((work.group[result.src] != work.group[result.dst]).all(), "an edge stays within its group")
    _require((result.prob > 0.499).all(), "an edge is below the threshold")
    _require(len(result.edge_logit) == len(work.src), "the existing edges' logits are missing")

    def dense(rows: Tensor) -> tuple[Tensor, Tensor]:
        other = (graph[rows, None] == graph) & (work.group[rows, None] != work.group)
        member = other.clone()
        row, edge = (rows[:, None] == work.dst).nonzero(as_tuple=True)
        member[row, work.src[edge]] = True
        logit = F.leaky_relu(work.query.double()[rows, None] + work.key.double(), SLOPE)
        return logit.masked_fill(~member, -1e200).softmax(1), other

    sample = torch.linspace(0, len(result.src) - 1, 16, device=device).long()
    found, wanted = result.score[sample], dense(result.dst[sample])[0][torch.arange(16), result.src[sample]]
    torch.testing.assert_close(found, wanted.float(), rtol=1e-3, atol=0)

    # A selected edge's u is uniform below s, and some rows' edges number about their candidates' scores.
    with torch.no_grad():
        u = (result.score.double().logit() - TEMPERATURE * result.prob.double().logit()).sigmoid()
        _require(abs((u / result.score).mean() - 0.5) < 2 / len(u) ** 0.5, "the noise is off")
        rows = torch.linspace(0, nodes - 1, min(nodes, max(64, 2**22 // nodes)), device=device).long().unique()
        expected = sum(torch.mul(*dense(part)).sum() for part in rows.split(32))
        _require(abs(torch.isin(result.dst, rows).sum() - expected) < 6 * expected**0.5, "the edge count is off")
    return found, wanted


def _require(condition: Tensor | bool, fault: str) -> None:
    if not condition:
        raise AssertionError(f"No time is reported, because {fault}.")
