"""`python -m bench [COMMAND] [OPTIONS]`. Each command is a module with ``main(arguments)``."""

import importlib
import sys

import dgl_textssl  # noqa: F401  (on Python 3.12 it must come before dgl)

COMMANDS = {
    "op": ("bench.op.run", "the fused kernel against its fallback and its rivals"),
    "topk": ("bench.topk", "select_topk against matmul and topk, DGL's nearest neighbours and FAISS"),
    "knn": ("bench.topk_knn", "knn_graph and knn against torch_cluster, k-d trees, FAISS and matmul and topk"),
    "approximate": ("bench.topk_approximate", "approximate search against the exact one and FAISS, to a million nodes"),
    "layer": ("bench.layer", "both passes of the layer, eager and compiled, beside PyG's GATConv"),
    "step": ("bench.step.run", "a training step against stock DGL and padded PyTorch, and an epoch"),
    "job": ("bench.job", "a whole training run, prediction, and growth with the corpus"),
    "commands": ("bench.commands", "every command, on a small input and on ten times as much"),
    "predict": ("bench.predict", "serving beside the SVM, fastText, model2vec and MiniLM; start, memory and size"),
    "page": ("bench.page", "the tables of the docs and the README, from the records"),
    "default": ("bench.default", "the default classifier against simple rivals, from 100 labels to all"),
    "accuracy": ("bench.accuracy", "TextSSL against the SVM, and the experiments of its paper"),
    "structure": ("bench.structure", "learned edges against none, random and fixed ones, on graphs and texts"),
    "hgat": ("bench.hgat", "HGAT's accuracy from a few labels, its ablations and its growth"),
    "audit": ("bench.audit", "finding changed labels, beside cleanlab, and estimating their number"),
    "advice": ("bench.advice", "HGAT against the default, on both sides of where train advises it"),
    "names": ("bench.names", "classes from their names, and suggested rows against random ones"),
    "faithfulness": ("bench.faithfulness", "deleting an explanation's top words against deleting random ones"),
}
# Needs no data, no network and no compiler, and writes nothing.
QUICK = ["op", "--rivals", "--workloads", "64 x 64", "64 x 200", "8 x 1,000", "1 x 10,000"]


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print("usage: python -m bench [COMMAND] [OPTIONS]\n")
        print("\n".join(f"  {name:14}{summary}" for name, (_, summary) in COMMANDS.items()))
        print("\nAlone, it times the kernel against the fallback. Each command lists its options with --help.")
        return
    arguments = arguments or QUICK
    if arguments[0].startswith("-"):
        arguments = ["op", *arguments]
    if arguments[0] not in COMMANDS:
        sys.exit(f"There is no benchmark named {arguments[0]!r}. Choose from: {', '.join(COMMANDS)}.")
    importlib.import_module(COMMANDS[arguments[0]][0]).main(arguments[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
