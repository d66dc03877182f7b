"""A saved model predicts without its encoder's files, and without the cache."""

import multiprocessing
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dgl_textssl import HGATClassifier, TextSSLClassifier, load
from dgl_textssl._forks import cached_property, no_fork
from dgl_textssl.errors import UnavailableError
from dgl_textssl.graphs.tokens import Tokens
from dgl_textssl.text import Encoder, Tokenizer, open_vectors, restore_encoder

TEXTS = ["Oil rose :) The price fell.", "The river bank :( It said $5."] * 6
LABELS = ["oil", "river"] * 6
FRESH = ["Unheard words arose. Dr. Zed paid €5.", "riverbanks"]


def fit(kind, folder, **settings):
    return kind(vectors=f"hf:{folder}", epochs=1, hidden=8, random_state=0, **settings).fit(TEXTS, LABELS)


@pytest.mark.parametrize(
    ("kind", "encoder"), [(TextSSLClassifier, False), (TextSSLClassifier, True), (HGATClassifier, False)]
)
def test_a_model_needs_no_other_file_and_writes_nothing(kind, encoder, own_bert, cache, tmp_path):
    model = fit(kind, own_bert, encoder=str(own_bert) if encoder else None)
    model.save(tmp_path / "model")
    shutil.rmtree(cache.parent)
    expected = model.predict_proba(FRESH)
    shutil.rmtree(own_bert)
    loaded = load(tmp_path / "model", "cpu")
    np.testing.assert_array_equal(loaded.predict_proba(FRESH), expected)
    assert loaded.explain(FRESH[0]).data["words"]
    assert not cache.parent.exists()


def test_an_older_model_and_a_reference_need_the_files_but_not_the_cache(own_bert, tmp_path, monkeypatch):
    fit(TextSSLClassifier, own_bert, text_version=1).save(tmp_path / "old")
    fit(HGATClassifier, own_bert, carry_encoder=False).save(tmp_path / "reference")
    monkeypatch.setattr("sqlite3.connect", lambda *args, **options: pytest.fail("the cache was opened"))
    for name in "old", "reference":
        model = load(tmp_path / name, "cpu")
        model.predict(FRESH + TEXTS)
        model.explain(FRESH[0])
    shutil.rmtree(own_bert)
    for name in "old", "reference":
        with pytest.raises(UnavailableError, match="Put that folder back"):
            load(tmp_path / name, "cpu").predict(FRESH)


def test_from_text_to_graphs_and_vectors_imports_nothing_heavy(tiny_bert):
    code = """if True:
        import sys
        from dgl_textssl.graphs.packed import pack
        from dgl_textssl.graphs.tokens import Tokens
        from dgl_textssl.text import Encoder, Tokenizer, open_vectors, restore_encoder
        tokens, vectors = Tokens.of(["Dr. Lee left. Why?"], Tokenizer()), open_vectors(sys.argv[1])
        pack(tokens)
        vectors.for_prediction([], vectors.lookup([])).lookup(tokens.words)
        restore_encoder(*Encoder(sys.argv[1]).state()).text_features(["oil"])
        print({"transformers", "huggingface_hub", "sklearn", "nltk", "dgl"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", code, f"hf:{tiny_bert}"], text=True).strip() == "set()"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_a_forked_child_get_the_same_results(tiny_bert):
    source = open_vectors(f"hf:{tiny_bert}")
    tokenizer, table = Tokenizer(), source.for_prediction([], source.lookup([]))
    encoder = restore_encoder(*Encoder(tiny_bert).state())

    def work(number):
        texts = [f"{text} No. {number}x. Ok" for text in FRESH * 20]
        tokens = Tokens.of(texts, tokenizer)
        return np.r_[tokens.ids, table.lookup(tokens.words).ravel(), encoder.text_features(texts[:2]).ravel()]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(16)))
    np.testing.assert_allclose(np.concatenate(results), np.concatenate([work(n) for n in range(16)]), atol=1e-6)
    assert succeeds_in_a_child(lambda: np.testing.assert_allclose(work(3), results[3]))


def succeeds_in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(30)
    status = child.exitcode
    child.kill()
    return status == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_computes_a_property_that_a_thread_of_its_parent_was_computing():
    inside, go_on = threading.Event(), threading.Event()

    class Model:
        @cached_property
        def table(self):
            if not inside.is_set():
                inside.set()
                go_on.wait()
            return []

    model = Model()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(lambda: model.table)
        inside.wait()
        succeeded = succeeds_in_a_child(lambda: model.table)
        go_on.set()
    assert succeeded and first.result() is model.table


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_a_late_import():
    inside, imported = threading.Event(), threading.Event()

    def late_import():
        with no_fork:
            inside.set()
            imported.wait(0.2)
            imported.set()

    threading.Thread(target=late_import).start()
    inside.wait()
    assert succeeds_in_a_child(lambda: sys.exit(not imported.is_set()))


def test_a_first_prediction_imports_nothing_that_a_fork_could_cut_short(own_bert, tmp_path):
    fit(TextSSLClassifier, own_bert, encoder=str(own_bert)).save(tmp_path / "textssl")
    fit(HGATClassifier, own_bert, carry_encoder=False).save(tmp_path / "hgat")
    code = """if True:
        import sys
        from dgl_textssl._forks import _running, no_fork
        from dgl_textssl.classifiers.loading import load_predictor
        class Watcher:
            def find_spec(name, path, target):
                awaited = name == "numpy._core" and _running  # a late import with NumPy 1, which a fork waits for
                if not (no_fork._is_owned() or awaited):
                    print(name)
        for folder in sys.argv[1:]:
            model = load_predictor(folder, "cpu")
            sys.meta_path.insert(0, Watcher)
            model.predict_proba(["Unheard words arose. Dr. Zed paid €5."])
            sys.meta_path.remove(Watcher)
    """
    command = [sys.executable, "-c", code, tmp_path / "textssl", tmp_path / "hgat"]
    assert subprocess.check_output(command, text=True).split() == []
