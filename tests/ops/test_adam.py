"""Adam's kernels and their twin against torch's own optimiser."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_textssl.ops.adam import Adam
from tests.ops.test_features import device, on_each  # noqa: F401

# ruff: noqa: F811
sizes = st.lists(st.sampled_from([1, 63, 64, 2049]), min_size=1, max_size=4) | st.just([3, 70] * 33)


@settings(on_each, max_examples=8)
@given(sizes, st.floats(0, 1), st.booleans())
def test_it_is_torchs_adam_with_a_running_mean(device, sizes, share, average):
    torch.manual_seed(len(sizes))
    decayed, start = round(share * len(sizes)), [torch.randn(size, device=device) for size in sizes]
    theirs = [each.clone() for each in start]
    groups = [{"params": theirs[:decayed], "lr": 0.1, "weight_decay": 0.3}, {"params": theirs[decayed:], "lr": 0.01}]
    optimizer, mean = torch.optim.Adam(groups), torch.cat(start)
    ours = {}
    for backend in "fused", "torch":
        copies = [each.clone() for each in start]
        ours[backend] = Adam((copies[:decayed], copies[decayed:]), 0.3, average, mean.new_zeros(4))
    for step in range(3):
        for parameter in theirs:
            parameter.grad = torch.randn_like(parameter)
        for backend, adam in ours.items():
            adam.step([x.grad for x in theirs], mean.new_tensor(step + 1), mean.new_tensor([0.1, 0.01, 0.25]), backend)
        optimizer.step()
        mean = 0.75 * mean + 0.25 * torch.cat(theirs)
    for adam in ours.values():
        torch.testing.assert_close(adam.parameters, theirs)
        torch.testing.assert_close(adam.split(adam.square), [optimizer.state[x]["exp_avg_sq"] for x in theirs])
        torch.testing.assert_close(adam.average, mean if average else None)
        assert adam.losses.tolist() == [1, 2, 3, 0] and set(adam.steps.tolist()) == {3}


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_an_overflow_skips_one_step_and_a_bad_loss_all_later_ones(device, bad):
    for backend in "fused", "torch":
        ones = torch.ones(6, device=device)
        adam, moved = Adam(([ones.clone()], [ones.clone()]), 0, True, 0 * ones), []
        for loss, overflow in (1, 1), (1, 0), (bad, 0), (1, 0):
            before = torch.cat([*adam.parameters, adam.mean, adam.square, adam.average, adam.steps])
            adam.found_inf = ones.new_tensor(overflow)
            adam.step([ones, ones], ones.new_tensor(loss), ones / 2, backend)
            after = torch.cat([*adam.parameters, adam.mean, adam.square, adam.average, adam.steps])
            moved.append((before != after).float().mean().item())
        assert moved == [0, 1, 0, 0] and adam.counter == 4 and adam.failed == 1
