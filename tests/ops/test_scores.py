"""The kernels that make queries and keys, against their twins in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_textssl.ops.scores import attention_terms, directions
from tests.ops.test_features import device, on_each, pytestmark  # noqa: F401


def assert_as_in_float64(function, inputs, device, tolerance):  # noqa: F811
    results = []
    for backend, dtype in ("fused", torch.float32), ("torch", torch.float32), ("torch", torch.float64):
        leaves = [each.to(device, dtype).requires_grad_() for each in inputs]
        out = torch.stack(function(*leaves, backend=backend))
        planted = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
        results.append([each.double() for each in (out, *torch.autograd.grad(out, leaves, planted))])
    for *found, wanted in zip(*results, strict=True):
        size = float(wanted.detach().abs().max()) if wanted.numel() else 0
        torch.testing.assert_close(found, [wanted] * 2, rtol=0, atol=tolerance * size)


@on_each
@given(st.sampled_from([(0, 5), (1, 1), (1, 40), (33, 33), (70, 5), (300, 8)]))
def test_attention_terms(device, shape):  # noqa: F811
    torch.manual_seed(0)
    nodes, width = shape
    inputs = torch.randn(width, nodes).T, torch.randn(2, width), torch.randn(width, width).T
    assert_as_in_float64(attention_terms, inputs, device, 1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [(20_000, 96), (50, 256), (50, 257)])
def test_attention_terms_of_many_nodes_and_at_the_kernels_widest(device, shape):  # noqa: F811
    torch.manual_seed(0)
    inputs = torch.randn(shape), torch.randn(2, shape[1]), torch.randn(shape[1], shape[1])
    assert_as_in_float64(attention_terms, inputs, device, 1e-5)


@on_each
@given(st.sampled_from([(0, 5), (2, 3), (9, 8), (30, 70), (520, 5)]), st.sampled_from([1e-30, 1, 1e30]))
def test_directions_at_any_scale_and_of_zeros(device, shape, scale):  # noqa: F811
    torch.manual_seed(0)
    feat, mapped = scale * torch.randn(shape), scale * torch.randn(shape[0], 2, shape[1])
    feat[1::7], mapped[1::7, 1], mapped[1::14, 0] = 0, 0, 0

    def function(*inputs, backend):
        return directions(*inputs, 1.5, backend)

    assert_as_in_float64(function, (feat, mapped, torch.tensor(0.3)), device, 1e-4)


def test_a_key_of_zeros_has_a_cosine_of_zero_and_nan_stays(device):  # noqa: F811
    feat = torch.tensor([[3.0, 4.0], [0.0, 0.0], [torch.nan, 0.0]], device=device)
    query, key = directions(feat, feat.new_zeros(3, 2, 2), feat.new_zeros(()), 25.0)
    torch.testing.assert_close(query[:2].tolist(), [[3.0, 4.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0]])
    torch.testing.assert_close(key[:2].tolist(), [[3.0, 4.0, 0.0, 0.0], [0.0, 0.0, 5.0, 0.0]])
    assert query[2, 0].isnan() and key[2, 0].isnan()
