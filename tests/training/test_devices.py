import pytest
import torch

from dgl_textssl._devices import driver_cuda, gpu_problem, resolve_device
from dgl_textssl.errors import UnavailableError
from tests.training.cards import FAULTS, plug_in


@pytest.mark.filterwarnings("error")
def test_auto_takes_a_gpu_that_works_and_the_cpu_where_there_is_none(monkeypatch):
    plug_in(monkeypatch)
    assert resolve_device("auto") == resolve_device(None) == resolve_device("cuda") == torch.device("cuda:0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert resolve_device("auto") == torch.device("cpu")


@pytest.mark.parametrize(("card", "message"), FAULTS)
def test_a_gpu_that_does_not_work_is_left_by_auto_and_refused_by_name(monkeypatch, card, message):
    plug_in(monkeypatch, **card)
    with pytest.warns(RuntimeWarning, match=f"Using the CPU.*{message}"):
        assert resolve_device("auto") == torch.device("cpu")
    with pytest.raises(UnavailableError, match=message):
        resolve_device("cuda")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UnavailableError, match=message):
        resolve_device("auto")


def test_each_process_takes_its_own_gpu(monkeypatch):
    plug_in(monkeypatch)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(UnavailableError, match="no cuda:1: torch sees 1"):
        resolve_device("auto")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert (resolve_device("auto").index, resolve_device("cuda:0").index) == (1, 0)


@pytest.mark.gpu
def test_a_real_gpu_is_taken():
    assert gpu_problem(0) is None and resolve_device("auto").type == "cuda" and driver_cuda() >= (11, 0)
