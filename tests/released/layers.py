"""The released layers, and their results on the stored inputs as flat dicts of tensors."""

import torch
from safetensors.torch import load_file

from dgl_textssl import EdgeSelector, HGATConv, JointConv, SparseStructureLayer, to_homogeneous
from tests.released.release import FIXTURES

LAYERS = {
    "SparseStructureLayer": lambda **options: SparseStructureLayer(4, 3, **options),
    "EdgeSelector": lambda **options: EdgeSelector(4, 0.7, 0.4, **options),
    "JointConv": lambda **options: JointConv(4, 3, **options),
    "HGATConv": lambda: HGATConv({"user": 4, "item": 2}, 3, mix=0.6),
}


def tensors(name):
    return load_file(FIXTURES / "layers" / f"{name}.safetensors")


def documents(given):
    """A batch of three graphs. The last is large enough for the skip sampler."""
    import dgl

    graphs = []
    for number in range(3):
        edges = {("word", kind, "word"): tuple(given[f"{kind}{number}"].long()) for kind in ("intra", "inter")}
        graph = dgl.heterograph(edges, {"word": len(given[f"sentence{number}"])})
        graph.ndata["sentence"] = given[f"sentence{number}"].long()
        graph.edges["intra"].data["weight"] = given[f"weight{number}"]
        graph.edges["inter"].data["weight"] = torch.ones(graph.num_edges("inter"))
        graphs.append(graph)
    return dgl.batch(graphs)


def learned(graph):
    src, dst = graph.edges(etype="inter")
    flat = to_homogeneous(graph)
    return {
        "edges": (dst * graph.num_nodes() + src).sort().values,
        "flat_edges": flat.batch_num_edges(),
        "flat_learned": flat.edata["learned"].sum(),
    }


@torch.no_grad()
def results(layer):
    import dgl

    given = tensors("inputs")
    if isinstance(layer, HGATConv):
        buys = tuple(given["buys"])
        graph = dgl.heterograph({("user", "buys", "item"): buys, ("item", "sold", "user"): buys[::-1]})
        return layer(graph, {"user": given["user"], "item": given["item"]}, {"buys": given["amount"]})
    output = layer(documents(given), given["feat"])
    if isinstance(layer, JointConv):
        return {"feat": output}
    if isinstance(layer, EdgeSelector):
        graph, reg_loss = output
        assert output.graph is graph and output.reg_loss is reg_loss
        return learned(graph) | {"reg_loss": reg_loss}
    graph, feat, reg_loss = output
    assert output.graph is graph and output.feat is feat and output.reg_loss is reg_loss
    return learned(graph) | {"feat": feat, "reg_loss": reg_loss}
