"""Moving arrays to a device and back, with as few waits as possible."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU goes through pinned memory, since any other waits for all the work queued there."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if tensor.is_cpu and device.type == "cuda":
        # Pinning keeps the strides, and cannot write to an expanded tensor's.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def read_together(vectors: Mapping[Any, Tensor]) -> dict[Any, list[int]]:
    """The values of several vectors of integers or booleans, in one wait for their device."""
    values = iter(torch.cat(list(vectors.values())).tolist())
    return {name: list(islice(values, len(vector))) for name, vector in vectors.items()}


def is_exporting() -> bool:
    """Whether ``torch.export`` runs this code on tensors without values. Under ``torch.compile`` it may read them."""
    return torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling()


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy() for name, value in network.state_dict().items()}
