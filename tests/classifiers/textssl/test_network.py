import dgl
import numpy as np
import torch

from dgl_textssl.classifiers.common.resolve import resolve
from dgl_textssl.classifiers.textssl.network import Batch, TextSSL
from dgl_textssl.graphs.document import heterograph
from dgl_textssl.graphs.packed import pack
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Tokenizer
from tests.classifiers.corpora import corpus


def test_the_papers_model_is_the_public_layers_stacked_on_a_heterograph():
    torch.manual_seed(0)
    tokens = Tokens.of(corpus(5)[0], Tokenizer())
    packed, rows = pack(tokens), np.array([3, 0, 4])
    model = TextSSL(6, 3, resolve("textssl", "paper", {"hidden": 8, "layers": 3})).eval()
    graph, vectors = heterograph(packed, rows), torch.randn(len(tokens.words), 6)
    word = graph.ndata["word"]
    batch = Batch(packed.batch(rows)[0], vectors, word)
    output = model(batch, regularise=True)

    feat, losses = model.first(graph, model.project(vectors[word])).relu(), []
    for layer in model.layers:
        graph, feat, reg_loss = layer(graph, feat)
        feat = feat.relu()
        losses.append(reg_loss)
    graph.ndata["h"] = feat
    assert sum(len(choice.score) for choice in output.choices) == graph.num_edges("inter") > 20
    torch.testing.assert_close(output.logits, model.classify(dgl.sum_nodes(graph, "h")))
    torch.testing.assert_close(output.reg_loss, sum(losses) / 2)

    for layer in model.layers:
        layer.selector.threshold = 1.0
    assert not torch.allclose(model(batch).logits, output.logits)
    torch.testing.assert_close(model(batch, edges=output.choices).logits, output.logits)
