"""Moving arrays to a device without waiting for it."""

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU goes through pinned memory, since any other waits for all the work queued there."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
