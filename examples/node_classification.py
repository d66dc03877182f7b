"""SparseStructureLayer in front of SAGEConv, for node classification: python examples/node_classification.py

Accounts come in teams of eight, and each shows a noisy hint of its team's class. The given edges are random.
Half of an account's profile identifies its team, and the layer learns from the labels which half that is.
"""

from dgl_textssl import SparseStructureLayer, to_homogeneous  # on Python 3.12, before dgl

# isort: split
import dgl
import torch
from dgl.nn import SAGEConv
from torch.nn import functional

torch.manual_seed(0)
team = torch.arange(1600) // 8
label, train = torch.randint(4, (200,))[team], team < 120  # the test accounts belong to other teams
feat = functional.one_hot(label) + torch.randn(1600, 4)
profile = torch.cat([torch.randn(200, 8)[team], torch.randn(1600, 8)], dim=1)
graph = dgl.rand_graph(1600, 1600)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = SparseStructureLayer(4, 16, k=7, score_feats=16, noise=0.1)  # noise lets it try other sources
        self.conv = SAGEConv(16, 4, "mean")

    def forward(self, graph, feat, profile):
        graph, feat, _ = self.layer(graph, feat, score_feat=profile)
        flat = to_homogeneous(graph)
        return self.conv(flat, feat, edge_weight=flat.edata["weight"])  # the weights carry the selector's gradient


accuracy = {}
for edges in "fixed", "learned":
    model = Model()
    model.layer.selector.requires_grad_(edges == "learned")  # untrained, it joins the nearest neighbours by cosine
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        functional.cross_entropy(model(graph, feat, profile)[train], label[train]).backward()
        optimizer.step()
    accuracy[edges] = (model.eval()(graph, feat, profile).argmax(1) == label)[~train].float().mean().item()
    print(f"{edges} edges: test accuracy {accuracy[edges]:.1%}")
