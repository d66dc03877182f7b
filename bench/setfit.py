"""SetFit (Tunstall et al., 2022): tune an encoder so that texts of one class have a cosine of 1, and others of 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from dgl_textssl.text import Encoder

PAIRS, BATCH, RATE, WARM_UP = 20, 16, 2e-5, 0.1  # as in its library: 20 like and 20 unlike pairs a text, one epoch


def tuned(encoder: Encoder, texts: Sequence[str], labels: Sequence[Any], seed: int) -> Encoder:
    torch.manual_seed(seed)
    rng, same = np.random.default_rng(seed), np.equal.outer(labels, labels)
    partners = [(i, np.flatnonzero(row == like)) for i, row in enumerate(same) for like in (True, False)]
    pairs = rng.permutation([(i, j) for i, others in partners for j in rng.choice(others[others != i], PAIRS)])
    tokenizer, model = encoder.transformer.tokenizer, encoder.transformer.module().train()
    before, after = tokenizer.frame
    pieces = [torch.tensor([*before, *tokenizer.encode(text).ids[: encoder.window], *after]) for text in texts]

    def embed(rows: np.ndarray) -> torch.Tensor:
        ids = torch.nn.utils.rnn.pad_sequence([pieces[row] for row in rows], True, -1)
        states = model(input_ids=ids.where(ids >= 0, model.config.pad_token_id), attention_mask=(ids >= 0).long())[0]
        return functional.normalize((states * (ids >= 0)[..., None]).sum(1))

    optimizer, steps = torch.optim.AdamW(model.parameters(), RATE, fused=True), -(-len(pairs) // BATCH)
    by_length = np.argsort(np.argsort([len(each) for each in pieces], kind="stable"))
    for step, batch in enumerate(np.array_split(pairs, steps), 1):
        optimizer.param_groups[0]["lr"] = RATE * min(step / steps / WARM_UP, (1 - (step - 1) / steps) / (1 - WARM_UP))
        _, first, place = np.unique(by_length[batch.ravel()], return_index=True, return_inverse=True)
        vectors = torch.cat([embed(rows) for rows in np.array_split(batch.ravel()[first], 3)])  # each text once
        cosines = vectors[place.reshape(-1, 2)].prod(1).sum(1)
        functional.mse_loss(cosines, torch.from_numpy(same[tuple(batch.T)]).float()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return encoder.tuned(model)
