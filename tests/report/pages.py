"""Data for pages, made without a model."""

import re
from html.parser import HTMLParser
from types import SimpleNamespace

from dgl_textssl.classifiers.common.metrics import scores
from dgl_textssl.report.scores import scores_page

MARKUP = "</script></title><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>'&lt;<!--"
HISTORY = [{"epoch": i, "loss": 1 / i, "val_loss": 1.2 / i, "val_accuracy": 1 - 0.5 / i} for i in range(1, 5)]
COVERAGE = [
    {"min_confidence": 0, "answered": 1.0, "accuracy": 0.8},
    {"min_confidence": 0.9, "answered": 0.5, "accuracy": 0.95},
    {"min_confidence": 0.99, "answered": 0.0, "accuracy": None},
]


def explanation_data(text, labels=("crude",), edges=(), values=None, word=r"\w+", predicted=None):
    """Each line is a sentence and each word a node. ``edges`` are (source, target, layer, score)."""
    words = [
        {
            "word": m[0].lower(),
            "start": m.start(),
            "end": m.end(),
            "sentence": text.count("\n", 0, m.start()),
            "node": i,
        }
        for i, m in enumerate(re.finditer(word, text))
    ]
    values = values or [(i % 5 - 2) / 2 for i in range(len(words))]
    signed = [[value * (-1) ** number for value in values] for number in range(len(labels))]
    entries = [{"label": a, "words": b, "parts": {"graph": b}} for a, b in zip(labels, signed, strict=True)]
    predicted = predicted or len(labels)
    return {
        "model": "TextSSL",
        "calibrated": True,
        "text": text,
        "predicted": list(labels[:predicted]),
        "classes": [{"label": label, "probability": 0.75} for label in labels],
        "words": words,
        "contributions": entries[:predicted],
        "alternatives": entries[predicted:],
        "nodes": [{"word": w["word"], "sentence": w["sentence"], "pca": [i, i * i % 7]} for i, w in enumerate(words)],
        "pca_variance": [0.5, 0.25],
        "layers": 2,
        "edges": [dict(zip(("source", "target", "layer", "score"), edge, strict=True)) for edge in edges],
        "static_edges": [
            {"source": i - 1, "target": i, "weight": 1}
            for i in range(1, len(words))
            if words[i - 1]["sentence"] == words[i]["sentence"]
        ],
    }


def pair_data(first, second, **options):
    """A line of either text is a sentence."""
    return explanation_data(f"{first}\n{second}", **options) | {"second_start": len(first) + 1}


def attention_data(documents=()):
    """HGAT's, with two layers. ``documents`` has each similar document's row and labels, as a dict."""
    base = explanation_data("New York oil")
    data = {key: base[key] for key in ("text", "predicted", "classes", "words", "contributions", "layers")}
    data["calibrated"] = False
    for word in data["words"]:
        del word["node"]
    types = {"topic": [0.75, 0.5], "entity": [0.25, 0.5], "column shop": [0, 0]}
    neighbours = [("topic", "tea", [], [0.1, 0]), ("topic", "oil gas", [[9, 12]], [0.6, 0.7])]
    neighbours.append(("entity", MARKUP, [[0, 8]], [0.3, 0.3]))
    similar = [{"type": "document", "name": "oil rig", "spans": [], "attention": [0.1, 0.2]} | x for x in documents]
    types |= {"document": [0.2, 0.2]} if similar else {}
    return data | {
        "model": "HGAT",
        "deleted_together": 1,
        "node_types": [{"type": name, "attention": attention} for name, attention in types.items()],
        "neighbours": [dict(zip(("type", "name", "spans", "attention"), row, strict=True)) for row in neighbours]
        + similar,
    }


def report(outcomes, title="model", history=HISTORY, multilabel=False, calibrated=True, **more_scores):
    more_scores |= {"cut_offs": []} if multilabel else {}
    figures = scores([o.true for o in outcomes], [o.predicted for o in outcomes]) | more_scores if outcomes else None
    record = SimpleNamespace(history=history, best_epoch=1, validation_scores={"accuracy": 1} if calibrated else None)
    return scores_page(title, title, record, figures, outcomes)


def comparison(label="oil", text="Oil rose"):
    """What ``evaluate --against`` adds to the scores."""
    change = {"row": 7, "text": text, "label": [label], "was": ["tea"], "now": [label]}
    return {
        "name": "old",
        "measure": "accuracy",
        "difference": 0.05,
        "interval": [0.01, 0.09],
        "shared": {"documents": 30, "difference": -0.01, "interval": [-0.04, 0.02]},
        "changes": {"fixed": [change], "broken": []},
        "classes": {
            label: {"support": 10, "was": None, "now": {"f1": 0.9}, "difference": 0.9},
            "tea": {"support": 30, "was": {"f1": 0.8}, "now": {"f1": 0.7}, "difference": -0.1},
        },
    }


class Parsed(HTMLParser):
    """A page's tags, and the text of the part from the element with the id ``start`` to the end of its section."""

    def __init__(self, page, start):
        super().__init__()
        self.start, self.inside, self.tags, self.pieces, self.rows = start, False, [], [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.inside |= ("id", self.start) in attrs
        if self.inside and tag == "tr":
            self.rows.append([])
        if self.inside and tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.inside &= tag != "section"
        if self.inside and tag == "table":
            self.rows = [tuple(row) for row in self.rows]

    def handle_data(self, data):
        if self.inside:
            self.pieces.append(data)
            if self.rows and isinstance(self.rows[-1], list):
                self.rows[-1][-1] += data
