import shutil

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with an empty cache."""
    monkeypatch.setenv("TEXTSSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "vectors"


@pytest.fixture
def own_bert(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "encoder")


@pytest.fixture(scope="session")
def reference(tiny_bert):
    """Maps a text to its pieces and their last states, by way of transformers."""
    import torch
    import transformers
    from tokenizers import Tokenizer

    model = transformers.BertModel.from_pretrained(tiny_bert).eval()
    tokenizer = Tokenizer.from_file(str(tiny_bert / "tokenizer.json"))

    def encode(text):
        encoding = tokenizer.encode(text)
        with torch.no_grad():
            return encoding.tokens, model(torch.tensor([encoding.ids])).last_hidden_state[0].numpy()

    return encode
