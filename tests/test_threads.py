import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from dgl_textssl import TextSSLClassifier, _threads
from dgl_textssl._torch_state import step_threads
from dgl_textssl.classifiers.textssl import train
from dgl_textssl.training.loop import Trainer
from tests.classifiers.corpora import corpus


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def threads_of_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


def test_results_come_in_order_and_few_are_computed_ahead(three_threads):
    begun = []
    results = _threads.in_threads(lambda item: begun.append(item) or -item, range(100))
    assert next(results) == 0 and len(begun) <= 7
    assert list(results) == list(range(-1, -100, -1))


def test_a_limit_holds_for_one_thread_and_ends_with_its_block(three_threads):
    with pytest.raises(KeyboardInterrupt), step_threads(2):
        assert (torch.get_num_threads(), threads_of_a_new_thread()) == (2, 3)
        raise KeyboardInterrupt
    assert torch.get_num_threads() == threads_of_a_new_thread() == 3
    with step_threads(4):
        assert torch.get_num_threads() == 3


def test_small_steps_take_one_thread_and_leave_another_to_the_linear_path(three_threads, monkeypatch):
    seen, run, fit_linear = {}, Trainer.run, train._fit_linear
    monkeypatch.setattr(Trainer, "run", lambda *x: seen.update(steps=torch.get_num_threads()) or run(*x))
    monkeypatch.setattr(train, "_fit_linear", lambda *x: seen.update(linear=threading.get_ident()) or fit_linear(*x))
    texts, labels = corpus(40)

    def logits():
        model = TextSSLClassifier(vectors="none", epochs=1, hidden=8, cv=0, device="cpu", random_state=0)
        return model.fit(texts, labels).predictor_.logits(texts)["linear"]

    beside = logits()
    assert seen["steps"] == 1 and seen["linear"] != threading.get_ident() and torch.get_num_threads() == 3
    monkeypatch.setattr(train, "WORK_PER_THREAD", 1)
    np.testing.assert_array_equal(logits(), beside)
    assert seen["steps"] == 3
    torch.set_num_threads(1)
    np.testing.assert_array_equal(logits(), beside)
    assert seen == {"steps": 1, "linear": threading.get_ident()}


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="only Linux shares torch's OpenMP threads")
def test_threads_that_lack_cores_are_outnumbered_until_the_work_ends(three_threads):
    def wait_for(holds):
        deadline = time.monotonic() + 20
        while not holds(set(os.listdir("/proc/self/task")) - before):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    before, cores = set(os.listdir("/proc/self/task")), len(os.sched_getaffinity(0))
    with step_threads(2):  # this process sleeps, as if it were kept from its cores
        wait_for(lambda new: len(new) > cores)
    wait_for(lambda new: not new)
