"""The graphs and numbers from which the trials are made."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

Results = Iterator[tuple[str, Tensor]]

SMALL = (70, 0, 1, 45)  # the sizes of graphs
PADDING = 5  # nodes after the last graph, and edges (-1, -1)
WIDTH = 40  # more than a warp's lanes, and no multiple of them


class Graphs:
    """Graphs of these sizes with groups and edges, and a source of further numbers, the same in every release."""

    def __init__(self, sizes: Sequence[int], device: torch.device, padding: int = PADDING) -> None:
        self.device = device
        self.random = np.random.RandomState(0)
        offsets = np.cumsum([0, *sizes])
        owner = np.repeat(np.arange(len(sizes)), sizes)
        dst = self.random.randint(len(owner), size=len(owner))
        src = self.random.randint(offsets[owner[dst]], offsets[owner[dst] + 1])
        self.nodes = len(owner) + padding
        self.ptr = self.tensor(offsets)
        self.group = self.tensor(np.arange(self.nodes) // 20)
        self.src = self.tensor(np.append(src, np.full(padding, -1)))
        self.dst = self.tensor(np.append(dst, np.full(padding, -1)))
        self.seed = self.tensor(np.arange(len(sizes)) + 2**40)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def floats(self, *shape: int) -> Tensor:
        """Multiples of 1/256 from -2 to 2. Their dot products are exact in float32, so ties are the same anywhere."""
        values = self.random.randint(-512, 513, shape) / 256
        return self.tensor(values.astype(np.float32)).requires_grad_()

    def results(self, outputs: Mapping[str, Tensor], **inputs: Tensor) -> Results:
        """The outputs, and then the inputs' gradients."""
        yield from outputs.items()
        floats = [output for output in outputs.values() if output.is_floating_point()]
        # Through a scalar, since autograd takes a second to import SymPy when it is handed the outputs' gradients.
        loss = torch.stack([(output * self.floats(*output.shape or (1,))).sum() for output in floats]).sum()
        gradients = torch.autograd.grad(loss, list(inputs.values()))
        yield from zip([f"gradient of {name}" for name in inputs], gradients, strict=True)
