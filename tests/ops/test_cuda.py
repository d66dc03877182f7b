"""The CUDA kernel's host side: on the shim, and on a GPU where there is one."""

import warnings

import pytest
import torch
from torch.overrides import TorchFunctionMode

from dgl_textssl.ops import select_edges
from tests.ops.cases import batch

CASE = batch([30, 12, 50])


def both_passes(device="cpu", case=CASE, **options):
    query, key = (values.to(device).clone().requires_grad_() for values in (case.query, case.key))
    result = case.run(select_edges, query=query, key=key, backend="fused", **options)
    gradients = torch.autograd.grad(result.prob.sum() + result.edge_logit.sum(), (query, key))
    return [tensor.detach().cpu() for tensor in (*result, *gradients)]


class HostReads(TorchFunctionMode):
    """Counts the torch calls that would wait for a GPU."""

    WAITING = frozenset({"tolist", "item", "cpu", "numpy", "nonzero", "unique", "__bool__", "__int__", "__float__"})
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in self.WAITING
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("sizes", "options", "forward", "backward"),
    [
        ([30, 12, 50], {}, 3, 2),
        ([30, 600], {"sampler": "exhaustive"}, 3, 2),
        ([30, 600], {}, 5, 3),
        ([30, 1100], {}, 7, 3),
    ],
)
def test_launches_and_waits(emulate, sizes, options, forward, backward):
    """Each pass also has one memset."""
    state, case = emulate(), batch(sizes, degree=1).with_gradients()
    with HostReads() as reads:
        result = case.run(select_edges, **options)
        assert (state.launches, state.waits, reads.count) == (forward, 1, 0)
        # Called directly, since the autograd engine would run it outside the mode.
        with torch.no_grad():
            result.prob.grad_fn.apply(result.edge_logit, *result[:4])
    assert (state.launches, state.waits, reads.count) == (forward + backward, 1, 0)


def test_the_device_and_stream_reach_the_launch(emulate):
    from tests.ops.simt import DEVICE, STREAM

    state = emulate()
    both_passes()
    assert (state.device, state.stream) == (DEVICE, STREAM)


@pytest.mark.parametrize("launch", range(1, 9))
def test_a_failed_launch_is_an_exception(emulate, launch):
    emulate().failing_launch = launch
    with pytest.raises(RuntimeError, match="CUDA error in dgl_textssl: launch failure"):
        both_passes(skip_from=40)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_the_lane_order_changes_no_bit(emulate):
    emulate(descending=False)
    ascending = both_passes(skip_from=40)
    emulate(descending=True)
    torch.testing.assert_close(both_passes(skip_from=40), ascending, rtol=0, atol=0)


@pytest.mark.parametrize("descending", [False, True])
def test_deterministic_mode_adds_gradients_exactly(emulate, deterministic, descending):
    """One edge stands three times. In a single float64 its small gradient would survive in one order only."""
    emulate(descending)
    gradients = []
    for upstream in [1.0, 1e30, -1e30], [1e30, -1e30, 1.0], [0.0, 0.0, 1.0]:
        key = CASE.key.clone().requires_grad_()
        result = CASE.run(select_edges, key=key, edges=([1, 1, 1], [0, 0, 0]))
        gradients.append(torch.autograd.grad(result.edge_logit, key, torch.tensor(upstream))[0])
    assert gradients[0].any()
    torch.testing.assert_close(gradients[:2], gradients[1:], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("driver", "has_image", "words"),
    [
        (0, True, "no NVIDIA driver"),
        (12080, True, "built with CUDA 13.0 and the NVIDIA driver supports only CUDA 12.8: update the driver"),
        (13000, False, "GPU 1 cannot load it (no kernel image)"),
    ],
)
def test_the_probe_says_why_not(emulate, simt_build, driver, has_image, words):
    state, (module, _) = emulate(), simt_build
    assert module.probe(1) == ""
    state.driver, state.has_image = driver, has_image
    assert words in module.probe(1)


@pytest.mark.gpu
def test_repeats_agree_to_the_bit(deterministic):
    case = batch([3000, *[150] * 40], sentence=20)
    first = both_passes("cuda", case)
    for _ in range(10):
        torch.testing.assert_close(both_passes("cuda", case), first, rtol=0, atol=0)


@pytest.mark.gpu
def test_work_follows_the_current_stream():
    wanted, query, key = both_passes("cuda"), CASE.query.cuda(), CASE.key.cuda()
    late = torch.full_like(key, torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would still see the NaNs
        result = CASE.run(select_edges, query=query, key=late.copy_(key), backend="fused")
        torch.testing.assert_close([tensor.cpu() for tensor in result], wanted[:5])


@pytest.mark.gpu
def test_a_gpu_other_than_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    torch.testing.assert_close(both_passes("cuda:1"), both_passes("cuda:0"))
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
@pytest.mark.parametrize("skip_from", [40, 1000])
def test_torch_adds_no_wait_to_the_kernels_own(skip_from):
    both_passes("cuda")
    query, key = CASE.query.cuda().requires_grad_(), CASE.key.cuda()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            CASE.run(select_edges, query=query, key=key, backend="fused", skip_from=skip_from).prob.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 0
