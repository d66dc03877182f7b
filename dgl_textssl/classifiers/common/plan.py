"""What a user asks for, and the plan that is made of it for one dataset on one device. Neither ever changes."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from ..._devices import resolve_device
from ..._forks import cached_property
from ...errors import InputError
from ...text import Encoder, WordVectors, names_transformer, open_vectors
from ...training import distributed
from .resolve import given_in, resolve
from .settings import HOLDOUT_SETTINGS, Settings

AUDIT_FOLDS = 3
FILES = ("files of the vectors", "files of the encoder")  # the fingerprints' names in an identity


@dataclass(frozen=True)
class Request:
    """An estimator's arguments, checked. ``settings`` are the ``given`` ones and the preset's, whatever the data."""

    model: str
    preset: str
    given: Mapping[str, Any]
    settings: Settings
    seed: int
    device: torch.device
    class_weight: Any
    tokenizer: Callable[[str], Iterable[str]] | None
    node_columns: tuple[str, ...]
    capture: Any
    verbose: bool
    only_folds: bool  # as in an audit, which trains no model on all texts

    @staticmethod
    def of(model: str, params: Mapping[str, Any], only_folds: bool = False) -> Request:
        if only_folds:
            params = {**params, **dict.fromkeys(HOLDOUT_SETTINGS), "cv": params.get("cv") or AUDIT_FOLDS}
        given = given_in(model, params)
        return Request(
            model,
            params["preset"],
            MappingProxyType(given),
            resolve(model, params["preset"], given),
            _seed_from(params["random_state"]),
            resolve_device(params["device"]),
            params["class_weight"],
            params["tokenizer"],
            _columns_from(params.get("node_columns")),
            params.get("capture", "auto"),
            params["verbose"],
            only_folds,
        )


@dataclass(frozen=True)
class Plan(Request):
    """The request with its final ``settings``. ``predates`` names those that did not exist when the run began.

    A run that began before fingerprints were recorded is not ``fingerprinted``.
    """

    digest: str
    predates: tuple[str, ...]
    fingerprinted: bool
    meanwhile: Callable[..., None] | None = None  # as for ``fit``

    @cached_property
    def vectors(self) -> WordVectors | None:
        return open_vectors(self.settings.vectors, version=self.settings.text_version, device=str(self.device))

    @cached_property
    def encoder(self) -> Encoder | None:
        settings, name = self.settings, encoder_name(self.settings)
        if name in ("none", "words"):
            return None
        return Encoder(name, str(self.device), carry=settings.carry_encoder, version=settings.text_version)

    @property
    def fingerprints(self) -> dict[str, str]:
        """Of the pretrained models, whose files may change under one name. A file of vectors is part of the digest."""
        if not self.fingerprinted:
            return {}
        vectors = self.vectors if self.settings.vectors.startswith("hf:") else None
        return {name: part.fingerprint for name, part in zip(FILES, (vectors, self.encoder), strict=True) if part}

    @property
    def identity(self) -> dict[str, Any]:
        """What tells this run from any other. A checkpoint stores it."""
        settings = {name: value for name, value in self.settings.items() if name not in self.predates}
        return {"model": self.model, "data": self.digest, "seed": self.seed, **settings, **self.fingerprints}


def encoder_name(settings: Settings) -> str:
    """Where a method's ``derive`` leaves ``"auto"``, it means the transformer that gives the word vectors, if any."""
    if settings.encoder != "auto":
        return settings.encoder
    return settings.vectors if names_transformer(settings.vectors) else "words"


def _columns_from(names: Any) -> tuple[str, ...]:
    if names is None:
        return ()
    if not (isinstance(names, Iterable) and all(isinstance(name, str) for name in names)):
        raise InputError(f"node_columns must be a list of the columns' names; got {names!r}.")
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _seed_from(random_state: Any) -> int:
    if random_state is None:
        return distributed.from_first(secrets.randbits(32))
    if isinstance(random_state, np.random.RandomState):
        return distributed.from_first(int(random_state.randint(2**31)))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise InputError(f"The seed (random_state) must be a whole number from 0 to 2**32 - 1; got {random_state!r}.")
    return int(random_state)
