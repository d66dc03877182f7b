"""Philox4x32-10 (Salmon et al., 2011) on int64 tensors, and the uniforms drawn from it."""

import torch
from torch import Tensor

MASK = 0xFFFFFFFF
PAIR_STREAM, SKIP_STREAM, TOPK_STREAM = 0, 1, 2  # the counter's third word
SEED_STEP = 0x9E3779B97F4A7C15 - 2**64  # between the seeds that one seed gives its graphs: 2^64 over the golden ratio


def graph_seeds(seed: Tensor, graphs: int) -> Tensor:
    """One seed for each graph, from one for each or from a single one."""
    return torch.arange(graphs, device=seed.device) * SEED_STEP + seed if seed.numel() == 1 else seed


def philox(counter: tuple[Tensor, Tensor, Tensor, Tensor], seed: Tensor) -> Tensor:
    """Four random 32-bit words, along a new last axis, for each counter. The key is the seed, low half first."""
    a, b, c, d = counter
    low, high = seed & MASK, (seed >> 32) & MASK
    for _ in range(10):
        # The products wrap around in int64, which leaves both halves' bits right.
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = ((second >> 32) ^ b ^ low).bitwise_and_(MASK), second
        c, d = ((first >> 32) ^ d ^ high).bitwise_and_(MASK), first
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return torch.stack(torch.broadcast_tensors(a, b & MASK, c, d & MASK), dim=-1)


def words(index: Tensor, row: Tensor, stream: int, seed: Tensor) -> Tensor:
    """The words at counter (index, row, stream, 0), with ``row`` counted from its graph's first node."""
    return philox((index, row, seed.new_full((), stream), seed.new_zeros(())), seed)


def pair_word(row: Tensor, column: Tensor, seed: Tensor) -> Tensor:
    """The word of one pair: four neighbouring columns share a counter."""
    return words(column >> 2, row, PAIR_STREAM, seed).gather(-1, (column & 3).unsqueeze(-1)).squeeze(-1)


def uniform(word: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """u and 1 - u from a word's top 31 bits. Each is rounded on its own, so neither is ever 0."""
    bits = (word >> 1).int()
    return bits.to(dtype).add_(0.5).mul_(2**-31), (bits ^ 0x7FFFFFFF).to(dtype).add_(0.5).mul_(2**-31)
