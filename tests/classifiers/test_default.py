"""The default settings with the real MiniLM, from ``textssl train`` to the answers of the runtime install."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from dgl_textssl import load
from dgl_textssl.classifiers.common.settings import SMALL_ENCODER
from dgl_textssl.cli import main
from dgl_textssl.errors import UnavailableError
from dgl_textssl.text import hub, vectors
from tests.install.test_runtime import needs_kernels, textssl

TICKETS = Path(__file__).parents[2] / "examples" / "tickets.csv"


@needs_kernels
def test_the_runtime_labels_new_tickets_without_torch_or_the_hub(tmp_path, monkeypatch):
    try:
        hub.locate(SMALL_ENCODER)
    except UnavailableError:
        pytest.skip(f"{SMALL_ENCODER} is not in the hub's cache, and cannot be downloaded")
    # The table for unseen words keeps 4,000 of MiniLM's 30,522 pieces, since encoding them all takes ten seconds.
    monkeypatch.setattr(vectors, "MAX_TABLE_BYTES", 4000 * 384)
    with TICKETS.open(encoding="utf-8", newline="") as file:
        tickets = list(csv.DictReader(file))
    for name, rows in ("old.jsonl", tickets[:60]), ("new.jsonl", tickets[60:]):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    model = tmp_path / "model"
    assert main(["train", str(tmp_path / "old.jsonl"), "--out", str(model), "--no-baseline", "--quiet"]) == 0

    no_hub = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    done = textssl("predict", model, tmp_path / "new.jsonl", "--format", "jsonl", env=no_hub)
    assert done.returncode == 0, done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert np.mean([row["label"] == row["input_label"] for row in answers]) >= 0.9

    classifier = load(model)
    assert set(classifier.predictor_.calibration.weights) == {"graph", "linear", "sentence"}
    probabilities = classifier.predict_proba([row["text"] for row in tickets[60:]])
    np.testing.assert_allclose([row["probability"] for row in answers], probabilities.max(1), atol=1e-4)
    assert classifier.familiarity(["Saturn has the most moons of any planet."])[0] < 0.05
