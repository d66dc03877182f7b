import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench import measure
from dgl_textssl.errors import UnavailableError

CPU = torch.device("cpu")


class Clock:
    """Moves only when a work says how long it took."""

    def __init__(self):
        self.now, self.log = 0.0, []

    def work(self, seconds, name=None):
        seconds = iter(seconds)

        def call():
            self.now += next(seconds)
            self.log.append(name)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(measure, "perf_counter", lambda: clock.now)
    return clock


def test_compiling_in_the_first_call_changes_neither_the_figure_nor_the_count(clock):
    work = clock.work(itertools.chain([30, 0.5], itertools.repeat(0.01)))
    timing = measure.time_calls({"it": work}, CPU, seconds=0.1)["it"]
    assert timing["calls"] == 20 and timing["high"] == pytest.approx(0.01) and timing["device"] is None


def test_the_figure_is_the_median_with_its_quartiles(clock):
    work = clock.work([0.5] * measure.WARM_UP + [0.001, *[0.1] * 6, *[0.2] * 6, *[0.3] * 6, 50])
    timing = measure.time_calls({"it": work}, CPU)["it"]
    assert [timing[key] for key in ("low", "median", "high")] == pytest.approx([0.1, 0.2, 0.3])


@pytest.mark.parametrize("each, seconds, calls", [(0.99, 0, 20), (2, 0, 3), (1 / 64, 1, 64)])
def test_how_many_calls_are_timed(clock, each, seconds, calls):
    assert measure.time_calls({"it": clock.work(itertools.repeat(each))}, CPU, seconds)["it"]["calls"] == calls


def test_works_take_turns(clock):
    measure.time_calls({name: clock.work(itertools.repeat(0.1), name) for name in "ab"}, CPU)
    assert [name for name, _ in itertools.groupby(clock.log)] == list("ab") * (1 + measure.TURNS)


def test_host_and_device_time_are_told_apart(clock, monkeypatch):
    """On a stand-in for a GPU, where a call returns after 1 ms and its kernels run for 4 ms."""
    queued = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = sum(queued)

        def elapsed_time(self, end):
            return 1000 * (end.at - self.at)

    def synchronize(device):
        clock.now += sum(queued)
        queued.clear()

    def work():
        clock.now += 0.001
        queued.append(0.004)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: queued.append(cycles / 2e9))
    timing = measure.time_calls({"it": work}, torch.device("cuda"))["it"]
    assert [timing[key] for key in ("host", "device", "median")] == pytest.approx([0.001, 0.004, 0.005])


@pytest.mark.parametrize("native", [False, True])
@given(mask=st.lists(st.booleans(), min_size=1, max_size=40), spare=st.integers(1, 5))
def test_true_places_is_nonzero_with_padding(native, mask, spare):
    places = [place for place, value in enumerate(mask) if value]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "HAS_NONZERO_STATIC", native)
        assert measure.true_places(torch.tensor(mask), len(places) + spare).tolist() == places + [-1] * spare


@pytest.mark.gpu
def test_a_captured_work_runs_without_python_and_a_wait_is_refused():
    device, calls = measure.use("cuda"), []
    count = torch.zeros((), device=device)
    with pytest.raises(UnavailableError, match="waits"):
        measure.captured(count.item, device)
    replay = measure.captured(lambda: (calls.append(1), count.add_(1))[1], device)
    before, recorded = count.item(), len(calls)
    assert [replay().item() - before for _ in range(2)] == [1, 2] and len(calls) == recorded
    assert measure.time_calls({"it": replay}, device)["it"]["device"] > 0
