"""One estimator's training on one dataset: it locks, resumes and saves, so that no work is lost."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._files import check_writable, locked, without_folder
from ..._torch_state import FREE_THE_GPU, building, explaining_gpu_memory
from ...errors import ModelError
from ...training import distributed
from ...training.checkpoint import Checkpoint, check_is_ours, discard, held, read_checkpoint, saved_run
from . import fitting, rules, storage
from .dataset import Described, Split
from .plan import FILES, Plan, Request
from .predictor import Predictor
from .resolve import NO_RUN, given_names, resolve
from .settings import SETTINGS

NOT_FOR_NEW_DATA = (
    "Resuming only finishes an interrupted run, and adds no new data to a model. "
    "To learn from new rows, train afresh on the old and the new ones together."
)
CHECKPOINT_KEPT = " The saved epochs are kept in {}, and resume on any device with the same settings."


class Job:
    """The constructor checks the estimator's arguments and the data, and learns nothing."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, validation: Any = None, weights: Any = None, only_folds: bool = False
    ) -> None:
        self.method: fitting.Method = estimator.method
        # Not get_params, which knows only the arguments of a subclass's own constructor.
        params = {field.name: getattr(estimator, field.name) for field in fields(estimator)}
        self.request = request = Request.of(estimator.predictor_class.kind, params, only_folds)
        self.data = data = self.method.read(request, X, y, validation, weights)
        settings = resolve(request.model, request.preset, request.given, data.pairs)
        for name, reason in rules.check(request.model, settings, request.given, data.validated).items():
            warnings.warn(f"{name}={settings[name]!r} has no effect {reason}. Leave it out.", stacklevel=3)

    def plan(self, earlier: Mapping[str, Any] = NO_RUN) -> Plan:
        """``earlier`` is the record of the run to go on with, if any: its identity, and the names that were given."""
        request, data = self.request, self.data
        derive = partial(self.method.derive, request, data)
        settings = resolve(request.model, request.preset, request.given, data.pairs, data.validated, derive, earlier)
        newer = [name for name in settings if earlier and name not in earlier]
        asked: dict[str, Any] = vars(request) | {"settings": settings}
        plan = Plan(
            **asked,
            digest=self.digest(earlier.get("data")),
            predates=tuple(name for name in newer if settings[name] == SETTINGS[name].before),
            fingerprinted=not earlier or any(name in earlier for name in FILES),
        )
        if plan.settings.cv:
            data.folds(plan)  # too many are refused before any work
        return plan

    def digest(self, stored: str | None) -> str:
        """Earlier releases hashed NumPy's strings with the name of their type. A run that began so keeps its digest."""
        digest = self.method.digest(self.request, self.data, str)
        if stored and stored != digest and stored == self.method.digest(self.request, self.data, lambda text: text):
            return stored
        return digest

    def fit(self, path: Path | None = None, resume: bool = False, meanwhile: Any = None) -> tuple[Predictor, Split]:
        """Train, with a checkpoint at ``path``."""
        distributed.check_same({"checkpoint": path is not None})
        with building(), nullcontext() if path is None else held(path):
            earlier = {} if path is None else saved_run(path, resume)
            plan = replace(self.plan(earlier), meanwhile=meanwhile)
            # Each process may keep its vectors in a folder of its own.
            files = {name: os.path.basename(plan.settings[name]) for name in ("vectors", "encoder")}
            distributed.check_same(plan.identity | files)
            if earlier and (other := _other(earlier, plan)):
                raise ModelError(f"{path} belongs to {other} Repeat that run, or delete the file to start again.")
            checkpoint = None if path is None else Checkpoint(path, plan.identity | {"given": list(plan.given)})
            with explaining_gpu_memory(memory_advice(plan) + ("" if path is None else CHECKPOINT_KEPT.format(path))):
                return fitting.fit(self.method, plan, self.data, checkpoint)


def memory_advice(plan: Plan) -> str:
    smaller = [f"{name} ({value})" for name in ("batch_size", "hidden", "k") if (value := plan.settings.get(name))]
    encoder = "" if plan.settings.encoder == "none" else ", or name a smaller encoder"
    return f"{FREE_THE_GPU} To need less, lower {' or '.join(smaller)}{encoder}."


def _other(earlier: Mapping[str, Any], plan: Plan) -> str | None:
    """Words for how the ``earlier`` run differs from that of ``plan``, or None if it is the same run."""
    earlier, now = ({name: without_folder(value) for name, value in run.items()} for run in (earlier, plan.identity))
    earlier.pop("given", None)
    if not (names := [name for name in {**earlier, **now} if earlier.get(name, ...) != now.get(name, ...)]):
        return None
    run = f"a run with other {', '.join(names)}."
    return f"{run} {NOT_FOR_NEW_DATA}" if "data" in names else run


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

    def recover(self, checkpoint: Path, estimator: Any, X: Any, y: Any, descriptions: Any, validation: Any) -> bool:
        """Deal with what an earlier run left, before ``fit``. True if ``estimator`` got its finished model."""
        if not (storage.is_model(self.out) if self.resume else checkpoint.exists()):
            return False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # fit gives them
            job = Job(estimator, X, y if descriptions is None else Described(y, descriptions), validation)
        if not self.resume:
            _ = job.plan().identity  # the unfinished run is given up only for one that can start
            discard(checkpoint)
        elif not self.overwrite:
            return self._restore(job, estimator, checkpoint)
        elif not checkpoint.exists():
            with suppress(ModelError):  # a damaged model is simply replaced
                if job.digest(stored := storage.read(self.out)[0]["data"]) != stored:
                    warnings.warn(f"The model will be trained on this data alone. {NOT_FOR_NEW_DATA}", stacklevel=2)
        return False

    def _restore(self, job: Job, estimator: Any, checkpoint: Path) -> bool:
        """The run's own checkpoint is preferred to its saved model, which lacks the answers on the held-out texts."""
        state, arrays = storage.read(self.out)
        earlier = {name: state[name] for name in ("model", "data", "seed")} | {"given": given_names(state)}
        earlier |= state["settings"] | state.get("fingerprints", {})
        plan = job.plan(earlier)
        if other := _other(earlier, plan):
            raise ModelError(f"{self.out} holds the model of {other} Choose another path, or pass --overwrite.")
        if found := read_checkpoint(checkpoint):
            unfinished = found[1]["run"]
            if not _other(unfinished, job.plan(unfinished)):
                return False
            warnings.warn(f"{checkpoint} holds another, unfinished run, and is left alone.", stacklevel=2)
        device = "cpu" if plan.device.type == "cpu" else "auto"  # it is scored as it will be served
        estimator.predictor_ = estimator.predictor_class.restore(state, arrays, device, plan.tokenizer)
        estimator.predictor_.settings = plan.settings  # with whole paths, which the rivals need
        estimator.split_ = job.data.split(plan, None)
        return True
