"""All that the step's benchmark knows of how the package trains. It times the trainer that ``fit`` itself builds."""

from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from dgl_textssl import TextSSLClassifier
from dgl_textssl.classifiers.textssl import network
from dgl_textssl.training.loop import Trainer

BATCH = 32
EPOCHS = 1000  # so that the learning rate hardly decays, however many calls are timed


@dataclass(frozen=True)
class Batch:
    """Documents as the network receives them: a node's features are ``vectors[word]``."""

    structure: Any
    vectors: Tensor
    word: Tensor
    target: Tensor

    def logits(self, model: nn.Module) -> Tensor:
        return model(network.Batch(self.structure, self.vectors, self.word)).logits


class _Ready(Exception):
    pass


def trainer_for(texts: list[str], labels: list[Any], **settings: Any) -> Trainer:
    """Stop ``fit`` where it would begin to train. Its rows number ``texts``, and every such model starts alike."""
    classifier = TextSSLClassifier(random_state=0, validation_fraction=0, epochs=EPOCHS, batch_size=BATCH, **settings)
    with mock.patch.object(Trainer, "run", autospec=True, side_effect=_Ready) as run:
        try:
            classifier.fit(texts, labels)
        except _Ready:
            return run.call_args.args[0]
    raise AssertionError("fit has not called Trainer.run, so there is no step to time.")


def batches_of(trainer: Trainer, labels: list[Any]) -> list[Batch]:
    """What an eager trainer gives its network in an epoch over its rows in order. The trainer takes those steps."""
    seen: list[tuple[Any, ...]] = []
    with trainer.task.model.register_forward_pre_hook(lambda model, arguments: seen.append(arguments[0][:3])):
        trainer.epoch(np.arange(len(labels)))
    targets = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    return [
        Batch(structure, vectors, word, target.to(vectors.device))
        for (structure, vectors, word), target in zip(seen, targets.split(BATCH), strict=True)
    ]
