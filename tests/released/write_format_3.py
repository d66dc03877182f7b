"""Wrote tests/fixtures/format-3: ``python -m tests.released.write_format_3``. Never run it once that is released."""

import hashlib
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

from dgl_textssl import HGATClassifier, TextSSLClassifier
from tests.classifiers import corpora
from tests.released.release import FIXTURES

FORMAT_3 = FIXTURES.with_name("format-3")
SMALL = {"hidden": 8, "epochs": 3, "cv": 2, "learning_rate": 0.03, "random_state": 0, "device": "cpu"}
MODELS = {
    "sentence": TextSSLClassifier(vectors="hf:encoder", sentence_vectors=True, **SMALL),
    "word-vectors": TextSSLClassifier(vectors="hf:encoder", sentence_vectors=False, **SMALL),
    "no-vectors": TextSSLClassifier(vectors="none", **SMALL),
    "hgat": HGATClassifier(vectors="hf:encoder", topics=2, **SMALL),
}


def main():
    shutil.rmtree(FORMAT_3, ignore_errors=True)
    texts = [*corpora.corpus(12, seed=1)[0], "Oil rose 5% & wheat fell!", "Boil the pasta, then drain it.", ""]
    for name, model in MODELS.items():
        model.fit(*corpora.corpus(45)).save(FORMAT_3 / name / "model")
        known = {"texts": texts, "classes": model.classes_.tolist(), "settings": dict(model.settings_)}
        known["probabilities"] = model.predict_proba(texts).tolist()
        known["familiarity"] = model.familiarity(texts).tolist()
        (FORMAT_3 / name / "expected.json").write_text(json.dumps(known), encoding="utf-8")
    (FORMAT_3 / "sentence" / "estimator.pickle").write_bytes(pickle.dumps(MODELS["sentence"]))
    files = sorted(path for path in FORMAT_3.rglob("*") if path.is_file() and not path.name.startswith("."))
    lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.relative_to(FORMAT_3)}\n" for file in files]
    Path(__file__).with_name("format-3.sha256").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TEXTSSL_CACHE"] = folder
        shutil.copytree(FIXTURES.with_name("format-2") / "encoder", "encoder")
        main()
