import os
import string
from unittest import mock

import pytest
import torch
from hypothesis import settings

import dgl_textssl  # noqa: F401  (on Python 3.12 it must come before dgl)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

WORDS = ["oil", "rose", "fell", "the", "bank", "river", "money", "price", "of", "do", "don", "and", "said", "it"]


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU; scripts/check-gpu runs these")


@pytest.fixture(autouse=True)
def gpu_if_marked(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        (pytest.fail if os.environ.get("TEXTSSL_REQUIRE_GPU") else pytest.skip)("there is no GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or writes the user's own cache."""
    os.environ["TEXTSSL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def checkpoint_after_each_epoch():
    """So that the epoch at which a test interrupts a run does not depend on the machine's speed."""
    with mock.patch("dgl_textssl.training.loop.WORK_PER_WRITE", 0):
        yield


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a random BERT whose window holds 28 pieces of text."""
    import transformers
    from tokenizers import BertWordPieceTokenizer

    folder = tmp_path_factory.mktemp("tiny-bert")
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *(f"##{c}" for c in letters), *".,'?[]"]
    BertWordPieceTokenizer({piece: index for index, piece in enumerate(pieces)}).save(str(folder / "tokenizer.json"))
    config = transformers.BertConfig(
        vocab_size=len(pieces),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.BertModel(config).eval()
        for parameter in model.parameters():  # no bias stays 0, so none can be forgotten unseen
            parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return folder
