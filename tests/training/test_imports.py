"""Importing torch._dynamo takes as long as importing torch, and SymPy a third of that. Training needs neither."""

import subprocess
import sys
from pathlib import Path

from tests.classifiers.corpora import write_vectors

FITS = """
import sys
from dgl_textssl import HGATClassifier, TextSSLClassifier
from tests.classifiers.corpora import corpus

options = {"vectors": sys.argv[1], "epochs": 1, "device": "cpu"}
TextSSLClassifier(**options).fit(*corpus(12), checkpoint=sys.argv[2])
TextSSLClassifier(**options, capture=True).fit(*corpus(12))
HGATClassifier(**options).fit(*corpus(12))
print(sorted({"torch._dynamo", "sympy"} & set(sys.modules)))
"""


def test_a_fit_imports_no_compiler(tmp_path):
    command = [sys.executable, "-c", FITS, write_vectors(tmp_path / "vectors.txt"), tmp_path / "state"]
    found = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert found.stdout == "[]\n", found.stderr
