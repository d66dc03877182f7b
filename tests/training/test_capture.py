"""The real capture over a stand-in ``torch.cuda``: its replays, the check of the first one, and its graphs' lives."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from dgl_textssl import TextSSLClassifier
from dgl_textssl.errors import UnavailableError
from dgl_textssl.training import steps
from dgl_textssl.training.capture import CudaGraphs, ReplayDiffers, collector_off
from tests.classifiers.corpora import corpus, write_vectors
from tests.classifiers.interruption import interrupted_after
from tests.training.standin_cuda import StandinCuda
from tests.training.test_static import SMALL, assert_same_run, fit, uneven

pytestmark = pytest.mark.skipif(torch.__version__ < "2.4", reason="the CPU stands in for a GPU only with a fused Adam")
TINY = {"data": corpus(6), "hidden": 8, "batch_size": 2, "validation_fraction": 0, "cv": 0}


@pytest.fixture
def plug_in(monkeypatch, simt_build, emulate):
    return lambda: StandinCuda(monkeypatch, simt_build[0], emulate())


@pytest.mark.parametrize(("k", "launches"), [(0, 58), (2, 67)])
def test_a_replayed_step_has_no_wait_no_copy_and_few_launches(plug_in, tmp_path, k, launches):
    options = {"vectors": write_vectors(tmp_path / "vectors.txt"), "batch_size": 4, "hidden": 8, "k": k, "cv": 0}
    eager, cuda = fit(uneven(24), **options), plug_in()
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert_same_run(fit(uneven(24), capture=True, **options), eager)
    assert cuda.replays > len(cuda.launches) > 1
    assert max(map(len, cuda.launches)) <= launches, cuda.launches[0]


def skip(place):
    """A replay that leaves out one launch. The last two are Adam's."""
    return lambda record: record.steps.pop(place)


def spoil_gradients(record):
    """Zero the result of the last product, which is the gradient of a layer's weight."""
    place = len(record.launches) - record.launches[::-1].index("mm")
    record.steps.insert(place, record.steps[place - 1].args[3].zero_)


@pytest.mark.parametrize(
    ("tamper", "where"),
    [(skip(-1), "first moments"), (skip(-2), "loss"), (spoil_gradients, "first moments")],
    ids=["no update", "no loss", "a gradient"],
)
def test_a_wrong_replay_is_undone_and_the_fit_goes_on_eagerly(plug_in, tamper, where):
    eager, cuda = fit(**TINY), plug_in()
    cuda.tamper = tamper
    with pytest.warns(RuntimeWarning, match=f"first replay .* in the {where}, and was undone.*eager step") as caught:
        assert_same_run(fit(capture=True, **TINY), eager, tolerance=1e-4)
    assert cuda.replays == 1 == len([warning for warning in caught if "replay" in str(warning.message)])
    assert not cuda.alive


@pytest.mark.parametrize("options", [{}, {"k": 2}, {"k": 2, "precision": "bf16"}], ids=str)
def test_a_replay_whose_sums_have_another_order_passes(plug_in, options):
    cuda = plug_in()

    def turn():
        cuda.state.descending = not cuda.state.descending

    cuda.on_capture = turn
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        fit(capture=True, **TINY, **options)
    assert cuda.replays > 1


def test_a_step_that_returns_its_gradients_is_checked_by_them(plug_in):
    cuda, graphs, values = plug_in(), CudaGraphs(torch.device("cpu")), torch.tensor([0.01, 0.02, 50.0])
    for key in "right", "right", "wrong":
        assert torch.equal(graphs.run(key, lambda: 2 * values, dict), 2 * values)
    cuda.tamper = lambda record: record.steps.append(record.memory[-1][:1].zero_)
    with pytest.raises(ReplayDiffers, match="gradients"):
        graphs.run("wrong", lambda: 2 * values, dict)


def test_a_step_that_is_not_finite_is_no_check(plug_in):
    cuda, graphs, values = plug_in(), CudaGraphs(torch.device("cpu")), torch.tensor([1.0, torch.nan])
    for _ in range(3):
        graphs.run("key", lambda: 2 * values, dict)
    assert not cuda.launches
    graphs.run("key", lambda: 2 * values.nan_to_num(), dict)
    assert cuda.replays == 1


def test_no_graph_outlives_its_fit_and_the_collector_stays_out_of_captures(plug_in, tmp_path):
    cuda, others = plug_in(), []
    cuda.on_capture = lambda: others.append(len(cuda.alive) - 1)
    fit(capture=True, **TINY | {"cv": 2, "batch_size": 6})
    assert others == [0, 0, 0] and not cuda.collector_was_on and gc.isenabled()
    with collector_off(), interrupted_after(2), pytest.raises(KeyboardInterrupt) as kept:
        TextSSLClassifier(**SMALL, capture=True).fit(*corpus(6), checkpoint=tmp_path / "state")
    assert kept.tb and len(others) == 4 and not cuda.alive


def test_a_fit_takes_an_earlier_fits_stream_and_never_one_that_is_in_use(plug_in):
    cuda, device = plug_in(), torch.device("cpu")
    fit(capture=True, **TINY | {"cv": 2})
    assert len(cuda.streams) == 1
    together = [CudaGraphs(device) for _ in range(2)]
    for graphs in together:
        graphs.run("key", lambda: None, dict)
    assert len(cuda.streams) == 2 and together[0]._stream is not together[1]._stream


@pytest.mark.gpu
def test_fits_on_a_gpu_leave_no_memory_behind():
    def kept_after_a_fit():
        fit(capture=True, device="cuda")
        gc.collect()
        return torch.cuda.memory_allocated()

    first, *_, last = (kept_after_a_fit() for _ in range(4))
    assert last - first < 2**20


@pytest.mark.gpu
def test_fits_in_threads_on_a_gpu_learn_what_a_lone_one_does():
    alone = fit(capture=True, device="cuda")
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda _: fit(capture=True, device="cuda"), range(3)):
            assert model.history_[-1]["loss"] == pytest.approx(alone.history_[-1]["loss"], rel=0.2)


def test_a_failed_capture_is_explained(plug_in, monkeypatch):
    def refuse():
        raise RuntimeError("operation not permitted when stream is capturing\nmore")

    eager, cuda = fit(**TINY), plug_in()
    cuda.on_capture = refuse
    with pytest.raises(UnavailableError, match=r"is capturing\).*--no-capture"):
        fit(capture=True, **TINY)
    original = steps.Steps.__init__
    monkeypatch.setattr(steps.Steps, "__init__", lambda self, *arguments: original(self, *arguments[:3]))  # as "auto"
    with pytest.warns(RuntimeWarning, match="is capturing.*eager step"):
        assert_same_run(fit(capture=True, **TINY), eager)
    assert gc.isenabled()
