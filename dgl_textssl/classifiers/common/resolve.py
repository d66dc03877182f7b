"""From a preset, the user's arguments and the data to the value of each setting."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from ...errors import InputError, ModelError
from . import rules
from .settings import ABSENT, PRESETS, SETTINGS, Settings

NO_RUN: Mapping[str, Any] = MappingProxyType({})


def resolve(
    model: str,
    preset: str,
    given: Mapping[str, Any],
    pairs: bool = False,
    validated: bool | None = None,
    derive: Callable[[Settings], Mapping[str, Any]] = lambda settings: {},
    earlier: Mapping[str, Any] = NO_RUN,
) -> Settings:
    """Read from top to bottom: each step overrides those above it.

    ``pairs``, ``validated`` and ``derive`` come from the data. ``earlier`` is the record of a run to go on with.
    """
    if preset not in PRESETS[model]:
        raise InputError(f"preset must be one of {', '.join(PRESETS[model])}; got {preset!r}.")
    settings = Settings(PRESETS[model][preset])
    if pairs:
        settings |= {name: SETTINGS[name].pairs for name in settings if SETTINGS[name].pairs is not ABSENT}
    settings |= given

    # What the given settings imply for the others.
    if settings.get("k") and "reg_weight" not in given:  # the regulariser belongs to the sampler, which k replaces
        settings |= {"reg_weight": 0.0}
    if given.get("finetune") and "encoder" not in given and settings.encoder == "none":
        settings |= {"encoder": settings.vectors if settings.vectors.startswith("hf:") else "none"}

    # What the user leaves to the data and the device.
    derived = {name: value for name, value in derive(settings).items() if given.get(name, "auto") == "auto"}
    settings |= derived
    if earlier.get("model") != model:
        return settings

    # A run keeps the defaults that it began with, on any device and in any release, and the settings that it ignored.
    began = upgrade(model, {name: earlier[name] for name in settings if name in earlier})
    outdated = {name for name in began if name not in earlier or began[name] in SETTINGS[name].formerly}
    withdrawn = set(earlier.get("given", ())) - set(given)
    kept = (set(derived) | (outdated - set(given))) - withdrawn
    kept |= set(rules.idle(model, began, validated)) - set(given)
    return settings | {name: began[name] for name in kept}


def given_in(model: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """The checked value of each of the model's settings that is not None in ``params``."""
    names = [name for name in PRESETS[model]["default"] if params.get(name) is not None]
    return {name: SETTINGS[name].checked(name, params[name]) for name in names}


def upgrade(model: str, saved: Mapping[str, Any]) -> Settings:
    """A saved model's settings, with the old behaviour for those that were added since."""
    if unknown := [name for name in saved if name not in PRESETS[model]["default"]]:
        raise ModelError(f"The model has the setting {unknown[0]!r}, newer than this release. Upgrade dgl_textssl.")
    return Settings({name: saved.get(name, SETTINGS[name].before) for name in PRESETS[model]["default"]})


def given_names(state: Mapping[str, Any]) -> list[str]:
    """The settings that a saved model's user gave. Before format 3, those that no preset or rule explains."""
    if state.get("given") is not None:
        return state["given"]
    saved, pairs = state["settings"], state["parts"].get("pairs", False)
    usual = resolve(state["model"], state["preset"], {}, pairs) | ({"reg_weight": 0} if saved.get("k") else {})
    unusual = [name for name, value in saved.items() if value not in (usual[name], *SETTINGS[name].formerly)]
    return [name for name in unusual if name not in state.get("automatic", ())]
