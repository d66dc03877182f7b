"""One estimator's training on one dataset: it locks, resumes and saves, so that no work is lost."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ..._files import check_writable, locked, without_folder
from ..._torch_state import FREE_THE_GPU, building, explaining_gpu_memory
from ...data.splits import duplicate_key
from ...data.table import Layout
from ...errors import ModelError
from ...training import distributed
from ...training.checkpoint import Checkpoint, check_is_ours, discard, held, read_checkpoint, saved_run
from . import fitting, rules, storage
from .dataset import Dataset, Split
from .plan import FILES, Plan, Request
from .predictor import Predictor
from .settings import HOLDOUT_SETTINGS, former_defaults, predated, with_preset

FOLDS = 5
# Cross-validation replaces an automatic holdout of fewer texts. TextSSL's must weigh three parts and choose one.
MIN_HOLDOUT = {"textssl": 100, "hgat": 30}
NOT_FOR_NEW_DATA = (
    "Resuming only finishes an interrupted run, and adds no new data to a model. "
    "To learn from new rows, train afresh on the old and the new ones together."
)
CHECKPOINT_KEPT = " Finished epochs are kept in {}, and resume on any device with the same settings."


class Job:
    """The constructor checks the estimator's arguments and the data, and learns nothing."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, validation: Any = None, weights: Any = None, only_folds: bool = False
    ) -> None:
        self.method: fitting.Method = estimator.method
        # Not get_params, which knows only the arguments of a subclass's own constructor.
        self.request = request = Request.of(estimator.predictor_class.kind, vars(estimator), only_folds)
        self.data = self.method.read(request, X, y, validation, weights)
        facts: dict[str, Any] = {"pairs": self.data.pairs, "validated": validation is not None}
        for message in rules.check(request.model, request.preset, request.given, **facts):
            warnings.warn(message, stacklevel=3)

    def plan(self, earlier: Mapping[str, Any] = MappingProxyType({})) -> Plan:
        """``earlier`` is the identity of the run to go on with, if any. That run keeps the defaults it began with."""
        request, data = self.request, self.data
        settings = with_preset(request.model, request.preset, {**former_defaults(earlier), **request.given}, data.pairs)
        if settings["cv"] is None:
            settings |= {"cv": _automatic_folds(request, data, earlier)}
        settings = self.method.derive(request, settings, data, earlier)
        old = predated(request.model, earlier, request.given) if earlier else {}
        fields: dict[str, Any] = vars(request) | {"settings": settings | old}
        fingerprinted = not earlier or any(name in earlier for name in FILES)
        plan = Plan(**fields, digest=self.digest(earlier.get("data")), predates=tuple(old), fingerprinted=fingerprinted)
        if plan.settings.cv:
            data.folds(plan)  # too many are refused before any work
        return plan

    def digest(self, stored: str | None) -> str:
        """Earlier releases hashed NumPy's strings with the name of their type. A run that began so keeps its digest."""
        digest = self.method.digest(self.request, self.data, str)
        if stored and stored != digest and stored == self.method.digest(self.request, self.data, lambda text: text):
            return stored
        return digest

    def fit(self, path: Path | None = None, resume: bool = False, restart: bool = False) -> tuple[Predictor, Split]:
        """Train, with a checkpoint at ``path``. ``restart`` drops an earlier one, once this run can start."""
        distributed.check_same({"checkpoint": path is not None})
        with building(), nullcontext() if path is None else held(path):
            earlier = {} if path is None or restart else saved_run(path, resume)
            plan = self.plan(earlier)
            # Each process may keep its vectors in a folder of its own.
            files = {name: os.path.basename(plan.settings[name]) for name in ("vectors", "encoder")}
            distributed.check_same(plan.identity | files)
            if earlier and (other := _other(earlier, plan)):
                raise ModelError(f"{path} belongs to {other} Repeat that run, or delete the file to start again.")
            if path is not None and restart and distributed.rank() == 0:
                discard(path)
            checkpoint = None if path is None else Checkpoint(path, plan.identity)
            with explaining_gpu_memory(memory_advice(plan) + ("" if path is None else CHECKPOINT_KEPT.format(path))):
                return fitting.fit(self.method, plan, self.data, checkpoint)


def memory_advice(plan: Plan) -> str:
    smaller = [f"{name} ({value})" for name in ("batch_size", "hidden", "k") if (value := plan.settings.get(name))]
    encoder = "" if plan.settings.encoder == "none" else ", or name a smaller encoder"
    return f"{FREE_THE_GPU} To need less, lower {' or '.join(smaller)}{encoder}."


def _other(earlier: Mapping[str, Any], plan: Plan) -> str | None:
    """What the run with the identity ``earlier`` is, unless it is that of ``plan``."""
    earlier, now = ({name: without_folder(value) for name, value in run.items()} for run in (earlier, plan.identity))
    if not (names := [name for name in {**earlier, **now} if earlier.get(name, ...) != now.get(name, ...)]):
        return None
    run = f"a run with other {', '.join(names)}."
    return f"{run} {NOT_FOR_NEW_DATA}" if "data" in names else run


def _automatic_folds(request: Request, data: Dataset, earlier: Mapping[str, Any]) -> int:
    """Folds where the automatic holdout is a handful of texts, while there are enough to fill them."""
    if earlier.get("cv") == 0 or data.learnable < len(data.samples) or request.given.keys() & set(HOLDOUT_SETTINGS):
        return 0
    distinct = len({duplicate_key(data.samples[row].text) for row in data.labelled})
    fillable = distinct >= FOLDS * (len(data.classes) if request.model == "hgat" else 2)
    too_costly = request.model == "textssl" and request.settings.finetune
    too_few = len(data.val) < MIN_HOLDOUT[request.model] and fillable and not too_costly
    return FOLDS if too_few or earlier.get("cv") == FOLDS else 0


class Outcome(NamedTuple):
    predictor: Predictor
    split: Split
    had_finished: bool  # the model was saved before this job began


@dataclass(frozen=True)
class Destination:
    """A model's folder and its checkpoint. Under ``torchrun``, only the ``first`` process writes."""

    out: Path
    overwrite: bool
    resume: bool
    first: bool

    @contextmanager
    def claimed(self) -> Iterator[Path]:
        """Keep other runs out, and refuse now what could not be written after training. Gives the checkpoint's path."""
        folder = Path(os.path.realpath(self.out))  # the same through any link
        lock = storage.checkpoint_for(folder)
        beside_link = storage.checkpoint_for(Path(os.path.abspath(self.out)))  # where earlier releases kept it
        checkpoint = beside_link if beside_link.exists() else lock
        if not self.first:
            yield checkpoint
            return
        storage.check_target(folder, overwrite=True)
        lock.parent.mkdir(parents=True, exist_ok=True)
        check_writable(checkpoint.parent)
        with locked(lock, wait=0):  # before any advice to overwrite or resume, which would harm a live run
            storage.check_target(folder, self.overwrite or self.resume)
            check_is_ours(checkpoint)
            if checkpoint.exists() and not (self.resume or self.overwrite):
                raise ModelError(
                    f"{checkpoint} holds an unfinished run. Go on with --resume, or restart with --overwrite."
                )
            yield checkpoint

    @contextmanager
    def trained(
        self, checkpoint: Path, estimator: Any, X: Any, y: Any, validation: Any, layout: Layout, source: str | None
    ) -> Iterator[Outcome | None]:
        """Fit and save. The checkpoint outlasts the block, so that a resumed run can still do the block's work."""
        with distributed.joined(estimator.device):
            job = Job(estimator, X, y, validation)
            job.data = replace(job.data, layout=layout)
            has_model = self.first and self.resume and storage.is_model(self.out)
            had_finished = has_model and not self.overwrite
            outcome = self._finished(job, estimator, checkpoint) if had_finished else None
            if has_model and self.overwrite and not checkpoint.exists():
                self._warn_of_new_data(job)
            must_fit = distributed.from_first(outcome is None)
            if must_fit:
                outcome = Outcome(*job.fit(checkpoint, self.resume, restart=not self.resume), had_finished)
        if self.first and outcome is not None and not had_finished:
            outcome.predictor.record.source = source
            outcome.predictor.save(self.out.resolve(), self.overwrite)
        yield outcome if self.first else None
        if self.first and must_fit:
            discard(checkpoint)

    def _finished(self, job: Job, estimator: Any, checkpoint: Path) -> Outcome | None:
        """The model that ``job`` has already saved, unless it can finish from its own checkpoint."""
        state, arrays = storage.read(self.out)
        earlier = {name: state[name] for name in ("model", "data", "seed")}
        earlier |= state["settings"] | state.get("fingerprints", {})
        plan = job.plan(earlier)
        if other := _other(earlier, plan):
            raise ModelError(f"{self.out} holds the model of {other} Choose another path, or pass --overwrite.")
        if found := read_checkpoint(checkpoint):
            unfinished = found[1]["run"]
            if not _other(unfinished, job.plan(unfinished)):
                return None
            warnings.warn(f"{checkpoint} holds another, unfinished run, and is left alone.", stacklevel=2)
        device = "cpu" if plan.device.type == "cpu" else "auto"  # it is scored as it will be served
        predictor = estimator.predictor_class.restore(state, arrays, device, plan.tokenizer)
        predictor.settings = plan.settings  # with whole paths, which the rivals need
        return Outcome(predictor, job.data.split(plan, None), had_finished=True)

    def _warn_of_new_data(self, job: Job) -> None:
        with suppress(ModelError):  # a damaged model is simply replaced
            stored = storage.read(self.out)[0]["data"]
            if job.digest(stored) != stored:
                warnings.warn(f"The model will be trained on this data alone. {NOT_FOR_NEW_DATA}", stacklevel=2)
