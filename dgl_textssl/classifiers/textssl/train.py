"""Training TextSSL: the lexicon, the network, and then the linear path."""

import math
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ..._native import cpu_module
from ..._tensors import weights_of
from ..._threads import cpu_threads, start
from ..._torch_state import step_threads
from ...errors import InputError
from ...graphs.tokens import Tokens
from ...text import Tokenizer
from ...training import distributed
from ...training.checkpoint import Checkpoint
from ...training.loop import seeded
from ...training.task import Forward, Task
from ..common.dataset import Dataset, Described, read_dataset
from ..common.estimates import seconds_to_encode
from ..common.fitting import Trained, announce, fit_tokenizer, objective, optimise, predictor_fields, progress
from ..common.lexicon import Lexicon, stray_marks
from ..common.plan import Plan, Request
from ..common.samples import texts_of
from ..common.settings import LARGE_ENCODER, SMALL_ENCODER, Settings
from .batches import Documents, documents_of
from .finetune import RATE_TIMES_WIDTH, EncodedDocuments, EncoderAndNetwork, Windows, fastest_precision
from .linear import LinearPath, marked
from .predictor import TextSSLPredictor, build_network
from .sentence_training import with_sentence_part
from .static import StaticDocuments, why_not_static

LARGE_ENCODER_WORDS = 250_000  # a CPU does not tune the large encoder on a corpus with more words
FROZEN_HIDDEN = 256  # where the accurate preset leaves its encoder frozen, the network has more to learn
FEW_TEXTS = 1000  # with fewer labelled ones, the network is held back
WORK_PER_THREAD = 4_000_000  # multiplications in one of a step's matrix products, which repay another thread's waking
MIN_HOLDOUT = 100  # with fewer texts, a holdout cannot weigh three parts and choose an epoch, and folds replace it


def read(request: Request, X: Any, y: Any, validation: Any, sample_weight: Any) -> Dataset:
    if not isinstance(request.capture, bool | np.bool_) and request.capture != "auto":
        raise InputError(f"capture must be 'auto', True or False; got {request.capture!r}.")
    if isinstance(y, Described):
        raise InputError("Only HGATClassifier learns from descriptions. Use it, or give labels alone.")
    return read_dataset(request, X, y, validation, sample_weight)


def digest(request: Request, data: Dataset, spell: Callable[[str], str]) -> str:
    return data.digest(request, spell)


def derive(request: Request, data: Dataset, settings: Settings) -> dict[str, Any]:
    if settings.encoder == "words":
        raise InputError("Only HGAT has the encoder 'words'. Name a hub encoder, auto or none.")
    if settings.sentence_vectors is True and data.pairs:
        raise InputError("sentence_vectors applies to single texts, and these are pairs. Leave it out.")
    chosen = _choose_encoder(request, data, settings) if settings.encoder == "auto" else {}
    if settings.finetune:
        chosen["precision"] = fastest_precision(request.device) if chosen.get("finetune", True) else "fp32"
    if settings.cv is None:
        chosen["cv"] = 0 if settings.finetune else data.automatic_folds(request, MIN_HOLDOUT, least_in_fold=2)
    settings = settings | chosen | request.given

    # Left free, the network learns a few texts by heart, and its answers on others then turn on chance.
    # Weight decay holds it back, but would also keep word vectors that start from nothing from growing.
    has_usual_inputs = settings.whiten and settings.vectors != "none" and settings.encoder == "none" and not data.pairs
    if request.preset == "default" and has_usual_inputs and len(data.labelled) < FEW_TEXTS:
        chosen["weight_decay"] = min(0.01, 0.07 / len(data.classes))  # more classes need larger weights
        chosen["epochs"] = min(60, math.ceil(500 / math.sqrt(len(data.labelled))))
    elif settings.epochs is None:
        chosen["epochs"] = _epochs(data, settings)

    if request.capture != "auto" and request.capture and (cause := why_not_static(settings, request.device)):
        raise InputError(f"The step cannot be captured: {cause}. Change that, or leave capture at 'auto'.")
    return chosen


def _choose_encoder(request: Request, data: Dataset, settings: Settings) -> dict[str, Any]:
    """On a large corpus a CPU can run the large encoder frozen, or tune the small one. The first scores higher."""
    words = sum(len(text.split()) for text in texts_of(data.samples))
    affordable = request.device.type == "cuda" or words <= LARGE_ENCODER_WORDS
    if request.preset != "accurate":
        return {"encoder": LARGE_ENCODER if affordable else SMALL_ENCODER}
    must_tune = data.pairs or "encoder_learning_rate" in request.given
    tunes = request.given.get("finetune", affordable or must_tune)
    encoder = SMALL_ENCODER if tunes and not affordable else LARGE_ENCODER
    return {"encoder": encoder, "finetune": tunes, "hidden": settings.hidden if tunes else FROZEN_HIDDEN}


def _epochs(data: Dataset, settings: Settings) -> int:
    """A small corpus needs more passes for enough steps. All folds take as many, so that their curves line up."""
    if settings.epochs:
        return settings.epochs
    texts = len(data.labelled if settings.cv else data.train)
    if settings.finetune:
        return min(12, max(2, round(200 / math.sqrt(texts))))
    return min(60, max(3, math.ceil((300 if data.pairs else 900) / math.sqrt(texts))))


def prepare(plan: Plan, data: Dataset) -> tuple[Tokenizer, Tokens]:
    tokenizer = fit_tokenizer(plan, data)
    with progress(plan, data, "Reading") as advance:
        return tokenizer, Tokens.of(texts_of(data.samples), tokenizer, advance)


def train(plan: Plan, data: Dataset, prepared: tuple[Tokenizer, Tokens], checkpoint: Checkpoint | None) -> Trained:
    settings, encoder = plan.settings, plan.encoder
    tokenizer, tokens = prepared
    rows = documents_of(data.train, data.pairs)
    fit_linear: Any = cache(partial(_fit_linear, data, tokens, stray_marks(tokens, rows, settings)))
    if settings.linear and cpu_threads() > 1 and cpu_module():  # liblinear must not run in a thread
        fit_linear = start(fit_linear, cpu_threads()).result
    with progress(plan, data, "Word vectors (once; later runs reuse them)") as advance:
        lexicon = Lexicon.fit(tokens, rows, plan.vectors, settings, plan.seed, advance, saved=not data.fold_number)
    with seeded(plan.device, plan.seed):
        network = build_network(settings, len(data.classes), lexicon, encoder, data.pairs)
    fields = predictor_fields(plan, data)
    fields |= {"tokenizer": tokenizer, "weights": weights_of(network)}
    predictor = TextSSLPredictor(**fields, lexicon=lexicon, encoder=encoder, pairs=data.pairs)
    predictor.network = network
    if encoder is not None and not settings.finetune:
        announce(plan, data, "Encoding the texts with", lambda: seconds_to_encode(encoder, texts_of(data.samples)))
    with progress(plan, data, "Encoding") as advance:
        documents = predictor.documents(data.samples, tokens, advance, cache=True, encode=not settings.finetune)
    if data.classes.multilabel:  # most labels are absent, which the network need not spend its first epochs on
        share = (data.targets[data.train].sum(0) + 1) / (len(data.train) + 2)
        network.classify.bias.data.copy_(torch.from_numpy(share).logit())
    schedule: dict[str, Any] = {"epochs": _epochs(data, settings)}  # a run that 0.2.0 began recorded None
    if encoder is not None and settings.finetune:
        task = _tuning_task(plan, data, predictor, documents, tokens)
        schedule["encoder_learning_rate"] = settings.encoder_learning_rate or RATE_TIMES_WIDTH / encoder.dim
    else:
        task = _frozen_task(plan, data, predictor, documents)
    threads = _step_threads(plan, documents, len(data.samples))
    beside = []
    if settings.linear and threads >= cpu_threads():  # the steps leave no core to it
        fit_linear()
    if plan.meanwhile and threads < cpu_threads() and not data.fold_number:
        beside.append(start(partial(plan.meanwhile, predictor, data.split(plan, None)), cpu_threads() - threads))
    with step_threads(threads):
        optimise(plan, data, task, checkpoint, predictor.record, **schedule)
        logits = {"graph": task.logits(data.val).cpu().numpy()}
    wait(beside)  # it may limit the threads of BLAS, which would change how the later parts are rounded
    predictor.weights = weights_of(network)
    if encoder is not None and settings.finetune:
        predictor.encoder = encoder.tuned(task.encoder)
    if not settings.linear:
        return Trained(predictor, logits, {"graph": 1.0})
    predictor.linear, logits["linear"] = fit_linear()
    return Trained(predictor, logits, {"graph": 1.0, "linear": 0.5} if data.pairs else {"graph": 0.7, "linear": 2.5})


complete = with_sentence_part


def _step_threads(plan: Plan, documents: Documents, samples: int) -> int:
    """As many as a step can feed. The number decides how sums are rounded, so it does not follow the machine's load."""
    settings = plan.settings
    if plan.device.type == "cuda":
        return 1
    nodes = len(documents.corpus.word) * min(settings.batch_size / samples, 1)
    return cpu_threads() if settings.finetune else max(round(nodes * settings.hidden**2 / WORK_PER_THREAD), 1)


def _uses_static_step(plan: Plan) -> bool:
    if plan.capture != "auto":
        return bool(plan.capture)
    if plan.device.type != "cuda":  # padding costs a CPU more than it saves
        return False
    if cause := why_not_static(plan.settings, plan.device):
        warnings.warn(f"Training takes the slower eager step: {cause}.", RuntimeWarning, stacklevel=7)
    return cause is None


def _task(plan: Plan, data: Dataset, model: nn.Module, documents: Documents, **options: Any) -> Task:
    weight = plan.settings.reg_weight

    def forward(rows: np.ndarray, seeds: torch.Tensor) -> Forward:
        output = documents.run(model, rows, weight > 0, seeds)
        return output.logits, output.reg_loss if weight > 0 else None

    def logits(rows: np.ndarray) -> torch.Tensor:
        return documents.collect(model, rows, "logits")

    return Task(model, forward, logits, objective(plan, data), data.train, data.val, weight, **options)


def _frozen_task(plan: Plan, data: Dataset, predictor: TextSSLPredictor, documents: Documents) -> Task:
    """Where it can, it validates on the network that will serve the model, which is several times as fast."""
    network = predictor.network
    if plan.encoder is not None:
        network.standardise_context(documents.context_sample(data.train))
    static = StaticDocuments(network, documents, plan.settings.reg_weight > 0) if _uses_static_step(plan) else None
    task = _task(plan, data, network.to(plan.device), documents, static=static)
    if predictor.uses_torch or distributed.size() > 1:
        return task
    held_out = [data.samples[row] for row in data.val]
    graphs = predictor.graphs(held_out, predictor.tokens(held_out), cache=True)

    def logits(rows: np.ndarray) -> torch.Tensor:  # a lone process always asks for all of them
        return torch.from_numpy(replace(predictor, weights=weights_of(network)).run(*graphs)["logits"])

    return replace(task, logits=logits)


def _tuning_task(plan: Plan, data: Dataset, predictor: TextSSLPredictor, documents: Documents, tokens: Tokens) -> Task:
    settings, encoder = plan.settings, plan.encoder
    assert encoder is not None
    with progress(plan, data, "Pieces") as advance:
        windows = Windows.of(predictor, texts_of(data.samples), tokens, documents, advance)
    model = EncoderAndNetwork(encoder, predictor.network).to(plan.device)
    live = EncodedDocuments(documents.corpus, documents.inputs, documents.pairs, windows, model)
    predictor.network.standardise_context(live.context_sample(data.train))
    passes = _epochs(data, settings) * max(settings.cv, 1) / distributed.size()  # the folds add cv - 1 corpora
    announce(plan, data, "Fine-tuning", lambda: live.seconds_for(data.train, settings.precision) * passes)
    return _task(plan, data, model, live, encoder=model.encoder)


def _fit_linear(data: Dataset, tokens: Tokens, ignored: set[str]) -> tuple[LinearPath, np.ndarray]:
    """The linear path, and its logits of the validation texts."""
    tokens = marked(tokens) if data.pairs else tokens
    labels = data.targets, len(data.classes), data.class_weight, data.sample_weight, ignored
    linear = LinearPath.fit(tokens, data.train, *labels)
    logits = linear.logits(tokens, data.val)
    if len(data.train) < len(data.labelled) and not data.fold_number:  # the held-out texts may now be learned from
        linear = LinearPath.fit(tokens, data.labelled, *labels)
    return linear, logits
