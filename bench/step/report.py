"""A record of the step's benchmark as Markdown."""

from typing import Any

from ..tables import figure, markdown, times

NAMES = {
    "static": "Our static step",
    "eager": "Our eager step",
    "fallback": "Our eager step on the fallback",
    "dgl": "Stock DGL",
    "padded": "Padded PyTorch",
    "compiled": "torch.compile",
    "padded captured": "Padded PyTorch, captured",
    "compiled captured": "torch.compile, captured",
    "compiled reduce-overhead": "torch.compile, reduce-overhead",
}


def table(record: dict[str, Any]) -> str:
    steps, epoch = record["steps"], record["epoch"]
    timed = {name: steps[name] for name in NAMES if "median" in steps.get(name, {})}
    ours, apart = steps[epoch["step"]]["median"], ["host", "device"] * (record["device"] == "cuda")
    rows = [
        [
            NAMES[name],
            figure(timing["median"], 1e3),
            f"{figure(timing['low'], 1e3)} to {figure(timing['high'], 1e3)}",
            *(figure(timing[key], 1e3) for key in apart),
            times(timing["median"] / ours),
        ]
        for name, timing in timed.items()
    ]
    head = [
        f"{record['data']}, hidden {record['hidden']}, ms",
        "Median",
        "Quartiles",
        *map(str.title, apart),
        "Relative",
    ]
    notes = [
        f"{NAMES[epoch['step']]} takes {times(ours / record['floor'])} the floor of {figure(record['floor'], 1e3)} ms, "
        f"and {figure(epoch['median'])} s for an epoch of {epoch['documents']:,} documents.",
        *(f"Not run: {NAMES[name]} ({step['skipped']})." for name, step in steps.items() if "skipped" in step),
    ]
    return markdown(head, rows) + "\n\n" + "\n".join(notes)
