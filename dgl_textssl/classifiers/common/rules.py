"""When a setting has no effect, and which settings contradict each other.

A flag that has no effect is refused. An argument gets a warning, since a search over parameters crosses such cases.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...errors import InputError
from .settings import HOLDOUT_SETTINGS, SMALL_ENCODER, Settings

_SAMPLER = ("threshold", "reg_weight")
_OF_ENCODER = ("carry_encoder", "compact_encoder")
_OFF_AT_ZERO = ("reg_weight", "patience", "validation_fraction")  # 0 asks for nothing, so nothing is ignored


class Rule(NamedTuple):
    """The settings ``names`` have no effect where ``holds``. A rule with a ``model`` is about that one alone."""

    names: tuple[str, ...]
    holds: Callable[[Settings], Any]
    reason: str
    model: str | None = None


def _vectors_name_no_encoder(settings: Settings) -> bool:
    return settings.encoder == "auto" and not settings.vectors.startswith("hf:")


def _rules(validated: bool | None) -> list[Rule]:
    return [
        Rule(_SAMPLER, lambda s: s.k, "with k, which replaces the sampler unless you set k to 0"),
        Rule(HOLDOUT_SETTINGS, lambda s: s.cv, "with cv, which trains on all texts to the last epoch"),
        Rule(("encoder_learning_rate",), lambda s: not s.finetune, "on a frozen encoder, without finetune"),
        Rule(_OF_ENCODER, lambda s: s.encoder in ("none", "words"), "without a hub encoder"),
        Rule(_OF_ENCODER, _vectors_name_no_encoder, "where the vectors name no hub encoder", model="hgat"),
        Rule(("validation_fraction",), lambda s: validated, "where the data has a val split"),
        Rule(("monitor", "patience"), lambda s: validated is False and not s.validation_fraction, "without a holdout"),
        Rule(("temperature", "positions", *_SAMPLER), lambda s: s.graph == "cooccurrence", "in a co-occurrence graph"),
        Rule(("temperature", *_SAMPLER), lambda s: s.layers == 1, "with 1 layer, which learns no edges"),
        Rule(("graph",), lambda s: s.layers == 1 and s.graph != "cooccurrence", "with 1 layer"),
        Rule(("reg_weight",), lambda s: s.graph == "random", "in a random graph, whose scores are fixed"),
        Rule(("temperature",), lambda s: s.threshold == 1 and not (s.k or s.reg_weight), "without edges"),
        Rule(("whiten",), lambda s: s.vectors == "none", "without word vectors"),
        Rule(("adaptive_neighbours",), lambda s: not s.neighbours, "with 0 neighbours"),
        Rule(("min_rho",), lambda s: s.entities in ("corpus", "none"), "unless entities names annotations"),
        Rule(("tagme_language",), lambda s: s.entities != "tagme", "unless entities is tagme"),
        Rule(("entity_threshold",), lambda s: s.entities == "none", "without entities"),
        Rule(("top_topics",), lambda s: s.top_topics > s.topics, "beyond the number of topics"),
        Rule(("attention_mix",), lambda s: s.attention == "none", "without attention"),
    ]


def idle(model: str, settings: Settings, validated: bool | None) -> dict[str, str]:
    """Each setting that has no effect, with the reason. ``validated`` says if there is a validation set, once known."""
    names = [name for name, value in settings.items() if value or name not in _OFF_AT_ZERO]
    own = [rule for rule in reversed(_rules(validated)) if rule.model in (None, model)]  # so the first reason wins
    return {name: rule.reason for rule in own for name in names if name in rule.names and rule.holds(settings)}


def check(model: str, settings: Settings, given: Mapping[str, Any], validated: bool | None) -> dict[str, str]:
    """Raise for settings that contradict each other. Return those of the ``given`` ones that are :func:`idle`."""
    if settings.cv == 1:
        raise InputError("cv must be 0, or 2 folds or more.")
    if settings.cv and validated:
        raise InputError("cv takes the place of a validation set. Pass one or the other.")
    if settings.finetune and settings.encoder == "none":
        raise InputError(f"finetune needs an encoder, such as auto or {SMALL_ENCODER}. Name one, or turn finetune off.")
    if (settings.finetune or settings.get("compact_encoder")) and not settings.carry_encoder:
        raise InputError("A fine-tuned or compact encoder exists only inside its model. Leave carry_encoder on.")
    if settings.get("k") and settings.layers == 1:
        raise InputError("k needs at least 2 layers, since the first learns no edges. Raise layers, or set k to 0.")
    if settings.get("k") and settings.graph != "learned":
        raise InputError(f"graph={settings.graph!r} is a control for the sampler, which k replaces; set k to 0.")
    return {name: reason for name, reason in idle(model, settings, validated).items() if name in given}
