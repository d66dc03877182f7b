"""Training HGAT on the corpus's graph, with pseudo-labels for the unlabelled texts."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._tensors import to_device
from ...data.splits import duplicate_key
from ...errors import InputError
from ...graphs.arrays import offsets
from ...nn.hgat_edges import Neighbourhoods
from ...text import Encoder
from ...training import distributed
from ...training.loop import seeded
from ...training.task import Forward
from ..common.calibration import Parts, calibrate
from ..common.labels import one_hot
from ..common.run import Run
from ..common.samples import cells_of, texts_of
from ..common.settings import HOLDOUT_SETTINGS, SMALL_ENCODER
from . import contrastive
from .annotations import entities_path
from .build import Built, build_graph, encoder_name
from .graph import DOCUMENT, ENTITY, CorpusGraph
from .network import HGAT, Inputs, ReceptiveField, receptive_layers
from .predictor import HGATPredictor, MessageCache, PoolSources
from .teacher import pseudo_labels, trust_in_neighbours

FULL_WEIGHT_UP_TO = 40  # with more labelled texts a class than this, pseudo-labels count for less
MIN_HOLDOUT, FOLDS = 30, 5  # cross-validation replaces an automatic holdout of fewer texts
MIN_TRUST = 0.25  # below this, adaptive_neighbours drops the links between texts


class GraphOnDevice:
    """The corpus's graph in the form that the network takes."""

    def __init__(self, graph: CorpusGraph, depth: int, device: torch.device) -> None:
        heterograph, weights = graph.heterograph()
        self.graph, self.depth, self.device = graph, depth, device
        self.edges = Neighbourhoods.of(heterograph, list(graph.features), weights, device)

    def receptive_field(self, nodes: np.ndarray) -> ReceptiveField:
        """Nodes are numbered over all types. The documents come first, so their numbers are their rows."""
        layers, sources = receptive_layers(self.edges, torch.from_numpy(nodes).to(self.device), self.depth)
        parts = zip(self.graph.features.values(), sources.cpu().split(layers[0].counts), strict=True)
        starts = offsets(np.array(self.edges.counts))
        inputs = [features[part.numpy() - start] for (features, part), start in zip(parts, starts, strict=False)]
        return ReceptiveField(layers, [Inputs.of(features, self.device) for features in inputs])

    @torch.no_grad()
    def cache(self, network: HGAT, documents: np.ndarray) -> MessageCache:
        """The messages of the nodes that a new text may join: the rows ``documents``, and all of the other types."""
        inputs = [Inputs.of(features, self.device) for features in self.graph.features.values()]
        kept = torch.from_numpy(np.r_[documents, self.edges.counts[0] : sum(self.edges.counts)])
        messages = network.messages(ReceptiveField([self.edges] * self.depth, inputs))
        return MessageCache([table.cpu()[kept].numpy() for table in messages], self.edges.degree.cpu()[kept].numpy())


class HGATRun(Run):
    predictor_class = HGATPredictor
    uses_unlabelled = True
    columns: list[str]

    def __init__(self, params: Mapping[str, Any], *data: Any) -> None:
        if distributed.size() > 1:
            raise InputError("HGAT trains on one network in one process. Start it without torchrun.")
        columns = [params["node_columns"]] if isinstance(params["node_columns"], str) else params["node_columns"]
        if columns is not None and not (isinstance(columns, Iterable) and all(isinstance(c, str) for c in columns)):
            raise InputError(f"node_columns must be a list of the columns' names; got {columns!r}.")
        self.columns = list(dict.fromkeys(() if columns is None else columns))
        super().__init__(params, *data)
        if self.settings["finetune"] and encoder_name(self) == "words":
            raise InputError(f"finetune needs an encoder such as {SMALL_ENCODER}. Name one, or turn finetune off.")
        if -1 in self.classes.values.tolist():
            warnings.warn("HGAT learns the label -1 as a class. If it marks unlabelled texts, use None.", stacklevel=3)
        if self.settings["cv"] is None:
            self.settings["cv"], self.record.automatic = FOLDS if self._holds_out_too_few() else 0, ["cv"]

    def _holds_out_too_few(self) -> bool:
        """Whether the automatic holdout is a handful of texts, while there are enough to fill the folds."""
        chosen = self.given < len(self.samples) or any(self.params[name] is not None for name in HOLDOUT_SETTINGS)
        distinct = len({duplicate_key(self.samples[row].text) for row in self.labelled})
        return not chosen and len(self.val) < MIN_HOLDOUT and distinct >= FOLDS * len(self.classes)

    def prepare(self) -> None:
        super().prepare()
        self.encoder = None if (name := encoder_name(self)) in ("none", "words") else self.open_encoder(name)
        for column in (column for column in self.columns if not any(cells_of(self.samples[: self.given], column))):
            warnings.warn(f"No training text has a value in the column {column!r}, so it adds nothing.", stacklevel=4)
        # A tuned encoder has learned from labels, so each fold needs its own, and its own graph.
        self.built = None if self.settings["finetune"] else build_graph(self, self.encoder)

    def _tuned_encoder(self) -> Encoder:
        encoder, settings, texts = self.encoder, self.settings, texts_of(self.samples)
        assert encoder is not None
        runs = settings["cv"] + (self.fold is None)
        self.announce("Fine-tuning", encoder, lambda: runs * contrastive.seconds_for(encoder, texts, len(self.train)))
        truth = one_hot(self.targets[self.train], len(self.classes)).astype(np.float32)
        weight = np.ones(len(truth)) if self.sample_weight is None else self.sample_weight[self.train]
        if self.class_weight is not None:
            weight = weight * (truth * self.class_weight).max(1)
        labelled = contrastive.Labelled([texts[row] for row in self.train], truth, weight)
        with self.progress("Tuning the encoder") as advance:
            return contrastive.tuned(
                encoder, labelled, settings["encoder_learning_rate"], settings["precision"], self.seed, advance
            )

    def _digest(self) -> str:
        cells = {column: cells_of(self.samples, column) for column in self.columns}
        digest = hashlib.sha256(ascii((super()._digest(), cells)).encode())
        if path := entities_path(self.settings["entities"]):
            digest.update(ascii(cells_of(self.samples, "id")).encode() + path.read_bytes())
        return digest.hexdigest()

    def _fit(self) -> tuple[HGATPredictor, Parts, Mapping[str, float]]:
        built, device = self.built or build_graph(self, self._tuned_encoder()), self.device
        if self.settings["adaptive_neighbours"] and self._trust(built) < MIN_TRUST:
            built = built.without_neighbours()
        widths = {name: features.width for name, features in built.graph.features.items()}
        with seeded(device, self.seed):
            network = HGAT(widths, len(self.classes), self.settings).to(device)
        graph = GraphOnDevice(built.graph, self.settings["layers"], device)
        unlabelled, penalty = self._self_training(built)
        train_field, val_field = graph.receptive_field(np.r_[self.train, unlabelled]), graph.receptive_field(self.val)
        place = np.zeros(len(self.samples), np.int64)  # each text's row in its field's logits
        place[self.train], place[self.val] = np.arange(len(self.train)), np.arange(len(self.val))

        def forward(rows: np.ndarray, seeds: Tensor) -> Forward:
            logits = network(train_field)
            return logits.index_select(0, to_device(place[rows], device)), penalty(logits[len(self.train) :].float())

        @torch.no_grad()
        def logits(rows: np.ndarray) -> Tensor:
            return network(val_field).cpu()[place[rows]]

        def calibrated(rows: np.ndarray) -> Tensor:
            """Epochs are compared after calibration. The raw loss would favour an early, underconfident one."""
            raw = logits(rows).float()
            found = calibrate(
                {"graph": raw.nan_to_num().numpy()}, {"graph": 1.0}, self.targets[rows], self.weights_of(rows)
            )
            return raw * found.weights["graph"] + found.bias

        self.optimise(self.task(network, forward, calibrated), batch_size=len(self.train))
        pool = built.pool[: len(built.reader.pool)]
        own: dict[str, Any] = {"cache": graph.cache(network, pool), "sources": self._sources(pool)}
        predictor = HGATPredictor(**self.shared_fields(), network=network, reader=built.reader, **own)
        return predictor, {"graph": logits(self.val).numpy()}, {"graph": 1.0}

    def _teacher_inputs(self, built: Built) -> tuple[np.ndarray, Any, tuple[np.ndarray, np.ndarray, int]]:
        """The teacher's rows, their links, and the labelled ones' positions and targets with the number of classes."""
        rows = np.union1d(built.pool, self.train)  # no other text is anyone's neighbour
        known = np.searchsorted(rows, self.train), self.targets[self.train], len(self.classes)
        return rows, built.graph.links[DOCUMENT][rows][:, rows], known

    def _trust(self, built: Built) -> float:
        rows, near, known = self._teacher_inputs(built)
        return trust_in_neighbours(built.vectors[rows], near, *known)

    def _sources(self, pool: np.ndarray) -> PoolSources:
        rows = np.array([self.samples[i].row or self.origin[i] + 1 for i in pool], np.int64)
        return PoolSources(rows, self.targets[pool], np.array([self.labels[i] is not None for i in pool], bool))

    def _self_training(self, built: Built) -> tuple[np.ndarray, Callable[[Tensor], Tensor | None]]:
        """The unlabelled texts that get pseudo-labels, and the loss of their logits."""
        unlabelled = np.setdiff1d(built.pool, self.train)
        unlabelled = unlabelled[built.vectors[unlabelled].any(1)]
        if not (self.settings["self_training"] and len(unlabelled)):
            return unlabelled[:0], lambda logits: None
        rows, near, known = self._teacher_inputs(built)
        soft = pseudo_labels(built.vectors[rows], near, built.graph.links[ENTITY][rows], *known)
        target = torch.from_numpy(soft[np.searchsorted(rows, unlabelled)]).to(self.device, torch.float32)
        weight = None if self.class_weight is None else torch.from_numpy(self.class_weight).to(target)
        scarcity = min(1, FULL_WEIGHT_UP_TO * len(self.classes) / len(self.train))
        scale = self.settings["self_training"] * scarcity / len(self.train)

        def loss(logits: Tensor) -> Tensor:
            if self.classes.multilabel:
                total = functional.binary_cross_entropy_with_logits(logits, target, pos_weight=weight, reduction="sum")
            else:
                total = functional.cross_entropy(logits, target, weight, reduction="sum")
            return scale * (total - total.detach())  # the gradient alone: the history shows the true labels' loss

        return unlabelled, loss
