"""A small DGCNN (Wang et al., 2019) on made-up point clouds: spheres, cubes, cylinders and tori.

Each layer finds its own neighbours with ``nearest``, in the features of the layer before. The clouds differ in size,
so the batch is padded and has a mask. Run it with ``python examples/dgcnn.py``.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_textssl.ops import nearest

SHAPES, POINTS = 4, 96


class EdgeConv(nn.Module):
    """The maximum over a point's neighbours j of ``own(x) + offset(x_j - x)``."""

    def __init__(self, in_feats: int, out_feats: int, k: int) -> None:
        super().__init__()
        self.own, self.offset, self.k = nn.Linear(in_feats, out_feats), nn.Linear(in_feats, out_feats, bias=False), k
        self.norm = nn.LayerNorm(out_feats)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        index, _ = nearest(x.detach(), self.k, mask=mask)  # [clouds, points, k], and -1 where there is no neighbour
        index = index.where(index >= 0, torch.arange(x.shape[1], device=x.device)[:, None])
        moved, cloud = self.offset(x), torch.arange(len(x), device=x.device)[:, None, None]
        return F.leaky_relu(self.norm(self.own(x) + moved[cloud, index].amax(2) - moved), 0.2)


class DGCNN(nn.Module):
    def __init__(self, width: int = 32, k: int = 8) -> None:
        super().__init__()
        self.layers = nn.ModuleList([EdgeConv(3, width, k), EdgeConv(width, width, k)])
        self.classify = nn.Linear(2 * width, SHAPES)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        pooled = []
        for layer in self.layers:
            x = layer(x, mask)
            pooled.append(x.masked_fill(~mask[..., None], -torch.inf).amax(1))
        return self.classify(torch.cat(pooled, 1))


def clouds(count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy points on each shape's surface, which of them are real, and the shapes."""
    ray = torch.randn(count, POINTS, 3)
    circle, turn = F.normalize(ray[..., :2], dim=2), 2 * torch.pi * torch.rand(count, POINTS, 1)
    sphere = F.normalize(ray, dim=2)
    cube = 0.8 * F.normalize(ray, p=torch.inf, dim=2)
    cylinder = torch.cat([0.8 * circle, turn / torch.pi - 1], 2)
    torus = torch.cat([(0.7 + 0.3 * turn.cos()) * circle, 0.3 * turn.sin()], 2)
    shape = torch.randint(SHAPES, (count,))
    x = torch.stack([sphere, cube, cylinder, torus])[shape, torch.arange(count)] + 0.02 * torch.randn_like(ray)
    mask = torch.arange(POINTS) < torch.randint(POINTS // 2, POINTS + 1, (count, 1))
    return (x * mask[..., None]).to(device), mask.to(device), shape.to(device)


def main(steps: int = 100) -> float:
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = DGCNN().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(steps):
        x, mask, shape = clouds(16, device)
        optimizer.zero_grad()
        F.cross_entropy(model(x, mask), shape).backward()
        optimizer.step()
    x, mask, shape = clouds(200, device)
    with torch.no_grad():
        return float((model(x, mask).argmax(1) == shape).float().mean())


if __name__ == "__main__":
    print(f"Accuracy on new clouds: {main():.0%}")
