"""Training HGAT on the corpus's graph, with pseudo-labels for the unlabelled texts."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._tensors import to_device, weights_of
from ..._torch_state import step_threads
from ...errors import InputError
from ...graphs.arrays import offsets
from ...nn.hgat_edges import Neighbourhoods
from ...text import Encoder, Tokenizer
from ...text.rows import unit_length
from ...training import distributed
from ...training.checkpoint import Checkpoint
from ...training.loop import seeded
from ...training.task import Forward, Task
from ..common.calibration import Calibration, Parts, calibrate
from ..common.dataset import Dataset, Described, read_dataset
from ..common.fitting import Trained, announce, fit_tokenizer, objective, optimise, predictor_fields, progress
from ..common.labels import one_hot
from ..common.plan import Plan, Request, encoder_name
from ..common.samples import cells_of, texts_of
from ..common.settings import SMALL_ENCODER, Settings, is_small_encoder
from . import contrastive
from .annotations import entities_path
from .build import Built, build_graph
from .descriptions import MIN_HOLDOUT, read_described, survey, with_descriptions
from .forward import MessageCache
from .graph import DOCUMENT, POOL, CorpusGraph
from .network import HGAT, Inputs, ReceptiveField
from .predictor import HGATPredictor, PoolSources
from .teacher import Teacher
from .teaching import Labelled, Pile, pseudo_labels

FULL_WEIGHT_UP_TO = 40  # with more labelled texts a class than this, pseudo-labels count for less
MIN_TRUST = 0.25  # below this, adaptive_neighbours drops the links between texts
RIDGE = 2.0
PRIORS = {"graph": 1.0, "ridge": 0.3, "names": 0.7}
PRIORS_WITH_TEACHER = {"graph": 0.3, "teacher": 0.75}


class GraphOnDevice:
    """The corpus's graph in the form that the network takes."""

    def __init__(self, graph: CorpusGraph, depth: int, device: torch.device) -> None:
        heterograph, weights = graph.heterograph()
        self.graph, self.depth, self.device = graph, depth, device
        self.edges = Neighbourhoods.of(heterograph, list(graph.features), weights, device)

    def receptive_field(self, nodes: np.ndarray) -> ReceptiveField:
        """Nodes are numbered over all types. The documents come first, so their numbers are their rows."""
        sources = torch.from_numpy(nodes).to(self.device)
        layers: list[Neighbourhoods] = []
        for _ in range(self.depth):  # from the last layer back
            layer, sources = self.edges.around(sources)
            layers.insert(0, layer)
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


def read(request: Request, X: Any, y: Any, validation: Any, sample_weight: Any) -> Dataset:
    if distributed.size() > 1:
        raise InputError("HGAT trains on one network in one process. Start it without torchrun.")
    reading = read_described if isinstance(y, Described) else partial(read_dataset, semi_supervised=True)
    data = reading(request, X, y, validation, sample_weight)
    if -1 in data.classes.values.tolist():
        warnings.warn("HGAT learns the label -1 as a class. If it marks unlabelled texts, use None.", stacklevel=4)
    for column in request.node_columns:
        if not any(cells_of(data.samples[: data.learnable], column)):
            warnings.warn(f"No training text has a value in the column {column!r}, so it adds nothing.", stacklevel=4)
    return data


def digest(request: Request, data: Dataset, spell: Callable[[str], str]) -> str:
    cells = {column: cells_of(data.samples, column) for column in request.node_columns}
    whole = hashlib.sha256(ascii((data.digest(request, spell), cells, *data.descriptions)).encode())
    if path := entities_path(request.settings.entities):
        whole.update(ascii(cells_of(data.samples, "id")).encode() + path.read_bytes())
    return whole.hexdigest()


def derive(request: Request, data: Dataset, settings: Settings) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    if settings.cv is None:
        chosen["cv"] = data.automatic_folds(
            request, MIN_HOLDOUT, least_in_fold=2 if data.descriptions else len(data.classes)
        )
    is_frozen = not (settings.finetune and len(data.labelled))
    chosen["compact_encoder"] = is_frozen and settings.carry_encoder and is_small_encoder(encoder_name(settings))
    if not len(data.labelled):
        chosen |= {"finetune": False, "adaptive_neighbours": False}
    elif settings.finetune and encoder_name(settings) == "words":
        raise InputError(f"finetune needs an encoder such as {SMALL_ENCODER}. Name one, or turn finetune off.")
    return chosen


def prepare(plan: Plan, data: Dataset) -> tuple[Tokenizer, Built | None]:
    """A tuned encoder has learned from labels, so with one each fold builds its own graph."""
    tokenizer, data = fit_tokenizer(plan, data), with_descriptions(data)[0]
    return tokenizer, None if plan.settings.finetune else build_graph(plan, data, tokenizer, plan.encoder)


def train(
    plan: Plan, data: Dataset, prepared: tuple[Tokenizer, Built | None], checkpoint: Checkpoint | None
) -> Trained:
    settings, device = plan.settings, plan.device
    data, described = with_descriptions(data)
    taught = np.r_[data.train, described]
    tokenizer, built = prepared
    built = built or build_graph(plan, data, tokenizer, _tuned_encoder(plan, data))
    if settings.adaptive_neighbours and Pile(*_pile(data, built)).trust < MIN_TRUST:
        built = built.without_neighbours()
    widths = {name: features.width for name, features in built.graph.features.items()}
    with seeded(device, plan.seed):
        network = HGAT(widths, len(data.classes), settings).to(device)
    graph = GraphOnDevice(built.graph, settings.layers, device)
    teacher, chances = _teach(data, built) if settings.self_training else (None, None)
    unlabelled, penalty = _self_training(plan, data, built, chances)
    train_field = graph.receptive_field(np.r_[taught, unlabelled])
    val_field = graph.receptive_field(data.val)
    place = np.zeros(len(data.samples), np.int64)  # each text's row in its field's logits
    place[taught] = np.arange(len(taught))
    place[data.val] = np.arange(len(data.val))
    offset = 0.0
    if data.classes.multilabel:  # with no bias, the network would spend its few steps on learning that most are absent
        present = data.targets[taught].sum() + 1
        offset = float(np.log(present / (data.targets[taught].size + 2 - present)))

    def forward(rows: np.ndarray, seeds: Tensor) -> Forward:
        logits = network(train_field) + offset
        return logits.index_select(0, to_device(place[rows], device)), penalty(logits[len(taught) :].float())

    @torch.no_grad()
    def logits(rows: np.ndarray) -> Tensor:
        return network(val_field).cpu()[place[rows]] + offset

    def calibrated(rows: np.ndarray) -> Tensor:
        """Epochs are compared after calibration. The raw loss would favour an early, underconfident one."""
        raw = logits(rows).float()
        found = calibrate({"graph": raw.nan_to_num().numpy()}, {"graph": 1}, data.targets[rows], data.weights_of(rows))
        return raw * found.weights["graph"] + found.bias

    fields = predictor_fields(plan, data)
    task = Task(network, forward, calibrated, objective(plan, data), taught, data.val)
    with step_threads():
        optimise(plan, data, task, checkpoint, fields["record"], batch_size=len(taught))
    pool = built.pool[: len(built.reader.pool)]
    fields |= {"cache": graph.cache(network, pool), "sources": _sources(data, pool)}
    dense = built.graph.features[DOCUMENT].dense
    linear = _linear_parts(data, dense, built.names) if data.classes.multilabel and dense.size else {}
    teacher = teacher if dense.size else None  # without an encoder, the model reads no vector of a text

    def parts(rows: np.ndarray, own: np.ndarray) -> Parts:
        found = {"graph": own} | {name: dense[rows] @ matrix for name, matrix in linear.items()}
        return found | ({"teacher": teacher.logits(*built.inputs(rows))} if teacher else {})

    held_out = parts(data.val, logits(data.val).numpy())
    priors = PRIORS_WITH_TEACHER if teacher else {name: PRIORS[name] for name in held_out}
    if teacher and not data.fold_number and len(data.train) < len(data.labelled):
        teacher, _ = _teach(replace(data, train=data.labelled), built)  # the holdout has given its score
    fields |= {"offset": offset, "linear": linear, "teacher": teacher, "descriptions": list(data.descriptions)}
    if data.descriptions and not data.fold_number:
        with torch.no_grad():
            found = np.delete(network(train_field).cpu().numpy() + offset, place[described], 0)
        surveyed = np.r_[data.train, unlabelled]
        found = Calibration(priors).logits(parts(surveyed, found))
        if len(surveyed) and not data.classes.multilabel:
            fields["agreement"] = float((found.argmax(1) == built.matches[surveyed].argmax(1)).mean())
        if not (len(data.val) or settings.cv):
            fields["survey"] = survey(data, surveyed, found)
    predictor = HGATPredictor(**fields, tokenizer=tokenizer, weights=weights_of(network), reader=built.reader)
    return Trained(predictor, held_out, priors)


def _linear_parts(data: Dataset, vectors: np.ndarray, names: np.ndarray) -> dict[str, np.ndarray]:
    """A ridge regression, and the likeness to each name. Hundreds of rare labels overtax the hidden layer."""
    parts = {}
    if len(data.train):
        seen, known = vectors[data.train].astype(np.float64), data.targets[data.train]
        gram = seen.T @ seen + RIDGE * np.eye(seen.shape[1])
        parts["ridge"] = np.linalg.solve(gram, seen.T @ (known - known.mean(0))).astype(np.float32)
    if len(names):
        parts["names"] = unit_length(names - names.mean(0)).T
    return {name: matrix / max((vectors[:POOL] @ matrix).std(), 1e-3) for name, matrix in parts.items()}


def complete(plan: Plan, data: Dataset, trained: Trained) -> Trained:
    return trained


def _tuned_encoder(plan: Plan, data: Dataset) -> Encoder:
    encoder, texts = plan.encoder, texts_of(data.samples)
    assert encoder is not None
    runs = plan.settings.cv if plan.only_folds else plan.settings.cv + 1
    announce(plan, data, "Fine-tuning", lambda: runs * contrastive.seconds_for(encoder, texts, len(data.train)))
    truth = one_hot(data.targets[data.train], len(data.classes)).astype(np.float32)
    weight = np.ones(len(truth)) if data.sample_weight is None else data.sample_weight[data.train]
    if data.class_weight is not None:
        weight = weight * (truth * data.class_weight).max(1)
    labelled = contrastive.Labelled([texts[row] for row in data.train], truth, weight)
    with progress(plan, data, "Tuning the encoder") as advance:
        return contrastive.tuned(encoder, labelled, plan.settings, plan.seed, advance)


def _pile(data: Dataset, built: Built) -> tuple[np.ndarray, Any, Labelled, np.ndarray, np.ndarray]:
    """The arguments of ``Pile``."""
    rows = np.intersect1d(built.pool, data.train)
    truth = one_hot(data.targets[rows], len(data.classes)).astype(np.float32)
    weights = np.ones(len(rows)) if data.sample_weight is None else data.sample_weight[rows]
    labelled = Labelled(np.searchsorted(built.pool, rows), truth, weights.astype(np.float32))
    return *built.inputs(built.pool), labelled, built.reader.centre, built.names


def _teach(data: Dataset, built: Built) -> tuple[Teacher | None, np.ndarray]:
    teacher, chances = pseudo_labels(*_pile(data, built), data.classes.multilabel)
    if teacher and data.class_weight is not None:
        teacher = replace(teacher, bias=teacher.bias + np.log(data.class_weight.clip(1e-9)))
    return teacher, chances


def _sources(data: Dataset, pool: np.ndarray) -> PoolSources:
    rows = np.array([data.samples[i].row or data.origin[i] + 1 for i in pool], np.int64)
    return PoolSources(rows, data.targets[pool], np.isin(pool, data.labelled))


def _self_training(
    plan: Plan, data: Dataset, built: Built, chances: np.ndarray | None
) -> tuple[np.ndarray, Callable[[Tensor], Tensor | None]]:
    """The unlabelled texts that get pseudo-labels, and the loss of their logits."""
    unlabelled = np.setdiff1d(built.pool, data.train)
    unlabelled = unlabelled[built.vectors[unlabelled].any(1)]
    if chances is None or not len(unlabelled):
        return unlabelled[:0], lambda logits: None
    target = torch.from_numpy(chances[np.searchsorted(built.pool, unlabelled)]).to(plan.device, torch.float32)
    weight = None if data.class_weight is None else torch.from_numpy(data.class_weight).to(target)
    taught = len(data.train) + len(data.descriptions)
    scarcity = min(1, FULL_WEIGHT_UP_TO * len(data.classes) / taught)
    scale = plan.settings.self_training * scarcity / taught

    def loss(logits: Tensor) -> Tensor:
        if data.classes.multilabel:
            total = functional.binary_cross_entropy_with_logits(logits, target, pos_weight=weight, reduction="sum")
        else:
            total = functional.cross_entropy(logits, target, weight, reduction="sum")
        return scale * (total - total.detach())  # the gradient alone: the history shows the true labels' loss

    return unlabelled, loss
