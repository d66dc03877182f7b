"""The control for the accurate preset: the same encoder, texts and schedule, with a linear layer on the mean state."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from dgl_textssl import TextSSLClassifier
from dgl_textssl.classifiers.common.dataset import Dataset
from dgl_textssl.classifiers.common.job import Job
from dgl_textssl.classifiers.textssl.finetune import PASS_PIECES, RATE_TIMES_WIDTH
from dgl_textssl.text import Encoder, Tokenizer
from dgl_textssl.text.rows import unit_length
from dgl_textssl.training.steps import WARM_UP

HEAD_RATE = 1e-3


def _frozen(data: Dataset, encoder: Encoder, test: Any) -> dict[str, float]:
    """Logistic regression on the mean of the word features that the graph model gets. Validation picks its penalty."""
    texts = [sample.text for sample in data.samples]
    tokenizer = Tokenizer()
    tokenizer.fit(texts)

    def means(texts: list[str]) -> np.ndarray:
        found = []
        for start in range(0, len(texts), 500):
            part = texts[start : start + 500]
            features = encoder.word_features(part, [tokenizer.spans(text) for text in part], cache=True)
            found += [words.sum(0, np.float32) for words in features]
        return unit_length(np.array(found))

    x, y = means(texts), data.classes.values[data.targets]
    heads = [LogisticRegression(C=c, max_iter=1000).fit(x[data.train], y[data.train]) for c in (1, 10, 100, 1000)]
    head = max(heads, key=lambda head: head.score(x[data.val], y[data.val]))
    return {"val_accuracy": head.score(x[data.val], y[data.val]), "accuracy": head.score(means(test[0]), test[1])}


def figures(train: Any, test: Any, seed: int, settings: dict[str, Any]) -> dict[str, float]:
    """The validation and test accuracy of the best epoch. A text is cut off after the encoder's window."""
    own = {name: value for name, value in settings.items() if name != "linear_head"}
    job = Job(TextSSLClassifier(random_state=seed, **own), *train)
    plan, data = job.plan(), job.data
    encoder, device = plan.encoder, plan.device
    if not plan.settings.finetune:
        return _frozen(data, encoder, test)
    tokenizer, half = encoder.transformer.tokenizer, plan.settings.precision == "bf16"
    before, after = tokenizer.frame
    torch.manual_seed(seed)
    model, head = encoder.transformer.module().to(device), torch.nn.Linear(encoder.dim, len(data.classes)).to(device)

    def pieces(texts: list[str]) -> list[torch.Tensor]:
        return [torch.tensor([*before, *tokenizer.encode(text).ids[: encoder.window], *after]) for text in texts]

    def logits(texts: list[torch.Tensor]) -> torch.Tensor:
        order, means = sorted(range(len(texts)), key=lambda row: -len(texts[row])), {}
        while order:  # texts of like length share a pass, as ours do
            size = max(PASS_PIECES[device.type] // len(texts[order[0]]), 1)
            rows, order = order[:size], order[size:]
            ids = torch.nn.utils.rnn.pad_sequence([texts[row] for row in rows], True, -1).to(device)
            mask = (ids >= 0).long()
            with torch.autocast(device.type, torch.bfloat16, enabled=model.training and half):
                states = model(input_ids=ids.where(ids >= 0, model.config.pad_token_id or 0), attention_mask=mask)[0]
            means |= dict(zip(rows, (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), strict=True))
        return head(torch.stack([means[row] for row in range(len(texts))]))

    @torch.no_grad()
    def accuracy(texts: list[torch.Tensor], labels: list[Any]) -> float:
        model.eval()
        return float((data.classes.values[logits(texts).argmax(1).cpu().numpy()] == np.array(labels)).mean())

    texts, rng = pieces([sample.text for sample in data.samples]), np.random.default_rng(seed)
    rate = plan.settings.encoder_learning_rate or RATE_TIMES_WIDTH / encoder.dim
    groups = [{"params": model.parameters(), "lr": rate}, {"params": head.parameters(), "lr": HEAD_RATE}]
    optimizer, count = torch.optim.AdamW(groups, fused=True), -(-len(data.train) // plan.settings.batch_size)
    steps = count * plan.settings.epochs
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: min(1, (i + 1) / WARM_UP / steps) * (1 - i / steps)
    )
    best, kept = -1.0, []
    for _ in range(plan.settings.epochs):
        model.train()
        for rows in np.array_split(rng.permutation(data.train), count):
            targets = torch.from_numpy(data.targets[rows]).to(device)
            functional.cross_entropy(logits([texts[row] for row in rows]), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        score = accuracy([texts[row] for row in data.val], [data.labels[row][0] for row in data.val])
        if score >= best:
            best, kept = score, [{name: x.clone() for name, x in part.state_dict().items()} for part in (model, head)]
    for part, state in zip((model, head), kept, strict=True):
        part.load_state_dict(state)
    return {"val_accuracy": best, "accuracy": accuracy(pieces(test[0]), test[1])}
