"""Which setting needs which, for Python and the command line. None is accepted and then silently ignored."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, Literal, NamedTuple

from ...errors import InputError
from .settings import HOLDOUT_SETTINGS, SMALL_ENCODER, Settings, with_preset

_OFF_AT_ZERO = ("k", "reg_weight", "patience", "validation_fraction")  # 0 asks for nothing, so nothing is ignored


class Rule(NamedTuple):
    """The settings ``names`` have no effect where ``holds``. One that is given and not ``refused`` gets a warning.

    What a release accepted must keep running, so a new rule about released settings never refuses.
    """

    names: tuple[str, ...]
    holds: Callable[[Settings], Any]
    reason: str
    refused: Literal["always", "as a flag", "never"] = "as a flag"


def _finds_no_encoder(settings: Settings) -> bool:
    """HGAT's ``"auto"`` encoder is the hub model that gives its word vectors."""
    return "topics" in settings and settings.encoder == "auto" and not settings.vectors.startswith("hf:")


def _rules(validated: bool | None) -> list[Rule]:
    sampler = "threshold", "reg_weight"
    return [
        Rule((*sampler, "graph"), lambda s: s.k, "with k, which replaces the sampler unless you set k to 0", "always"),
        Rule(HOLDOUT_SETTINGS, lambda s: s.cv, "with cv, which trains on all texts to the last epoch", "always"),
        Rule(("encoder_learning_rate",), lambda s: not s.finetune, "on a frozen encoder, without finetune", "always"),
        Rule(("carry_encoder",), lambda s: s.encoder in ("none", "words"), "without a hub encoder"),
        Rule(("carry_encoder",), _finds_no_encoder, "where the vectors name no hub encoder", "never"),
        Rule(("validation_fraction",), lambda s: validated, "where the data has a val split"),
        Rule(("monitor", "patience"), lambda s: validated is False and not s.validation_fraction, "without a holdout"),
        Rule(("k", "temperature", *sampler), lambda s: s.graph == "cooccurrence", "on a co-occurrence graph's edges"),
        Rule(("positions",), lambda s: s.graph == "cooccurrence", "in a co-occurrence graph", "never"),
        Rule(("temperature", *sampler), lambda s: s.layers == 1, "with 1 layer, which learns no edges"),
        Rule(("graph",), lambda s: s.layers == 1 and s.graph != "cooccurrence", "with 1 layer", "never"),
        Rule(("reg_weight",), lambda s: s.graph == "random", "in a random graph, whose scores are fixed", "never"),
        Rule(("temperature",), lambda s: s.threshold == 1 and not (s.k or s.reg_weight), "without edges", "never"),
        Rule(("whiten",), lambda s: s.vectors == "none", "without word vectors", "never"),
        Rule(("adaptive_neighbours",), lambda s: not s.neighbours, "with 0 neighbours", "never"),
        Rule(("min_rho",), lambda s: s.entities in ("corpus", "none"), "unless entities names annotations"),
        Rule(("tagme_language",), lambda s: s.entities != "tagme", "unless entities is tagme"),
        Rule(("entity_threshold",), lambda s: s.entities == "none", "without entities"),
        Rule(("top_topics",), lambda s: not s.topics, "with 0 topics"),
        Rule(("top_topics",), lambda s: s.top_topics > s.topics > 0, "beyond the number of topics", "never"),
        Rule(("attention_mix",), lambda s: s.attention == "none", "without attention"),
    ]


def check(
    model: str,
    preset: str,
    given: Mapping[str, Any],
    *,
    pairs: bool = False,
    validated: bool | None = None,
    flag: Callable[[str], str] | None = None,
) -> list[str]:
    """Raise for ``given`` settings that contradict each other or are refused, and return the warnings about others.

    ``validated`` says whether there is a validation set, once that is known. With ``flag``, they came as flags.
    """
    settings = with_preset(model, preset, given, pairs)
    _check_contradictions(settings, validated)
    messages = {}
    for rule, name in product(_rules(validated), given):
        if name not in rule.names or (name in _OFF_AT_ZERO and not given[name]) or not rule.holds(settings):
            continue
        messages[name] = f"{name}={given[name]!r} has no effect {rule.reason}. Leave it out."
        others = {other: value for other, value in given.items() if other != name}
        if rule.refused == "always" and given[name] != with_preset(model, preset, others, pairs)[name]:
            raise InputError(messages[name])
        if rule.refused == "as a flag" and flag is not None:
            raise InputError(f"{flag(name)} does not apply {rule.reason}; leave it out")
    return list(messages.values())


def _check_contradictions(settings: Settings, validated: bool | None) -> None:
    if settings.cv == 1:
        raise InputError("cv must be 0, or 2 folds or more.")
    if settings.cv and validated:
        raise InputError("cv takes the place of a validation set. Pass one or the other.")
    if settings.finetune and settings.encoder == "none":
        raise InputError(f"finetune needs an encoder, such as auto or {SMALL_ENCODER}. Name one, or turn finetune off.")
    if settings.finetune and not settings.carry_encoder:
        raise InputError("A fine-tuned encoder exists only inside its model. Leave carry_encoder on.")
    if settings.get("k") and settings.layers == 1:
        raise InputError("k needs at least 2 layers, since the first learns no edges. Raise layers, or set k to 0.")
