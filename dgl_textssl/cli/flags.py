"""No flag is accepted and then ignored: one that is given twice, is empty or could have no effect is refused or named.

The reader's flags depend on the file's format, so ``ReadOptions.allow`` refuses those.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from ..classifiers.common.settings import HOLDOUT_SETTINGS, PRESETS, SETTINGS, resolve
from ..data import ReadOptions
from ..errors import InputError

_READER_FLAGS = {option.name for option in fields(ReadOptions)}
# Flags, the settings under which they do nothing, and the reason to give.
_IDLE_SETTINGS: list[tuple[tuple[str, ...], Callable[[dict[str, Any]], bool], str]] = [
    (
        ("k", "temperature", "threshold", "reg_weight", "positions"),
        lambda settings: settings["graph"] == "cooccurrence",
        "--graph cooccurrence has no sentences to join",
    ),
    (
        ("temperature", "threshold", "reg_weight"),
        lambda settings: settings["layers"] == 1,
        "--layers 1 learns no edges",
    ),
    (HOLDOUT_SETTINGS, lambda settings: settings["cv"], "--cv trains on all texts to the last epoch"),
    (("adaptive_neighbours",), lambda settings: settings["neighbours"] == 0, "--neighbours 0 links no texts"),
    (("whiten",), lambda settings: settings["vectors"] == "none", "--vectors none has no vectors to whiten"),
    (("min_rho",), lambda settings: settings["entities"] in ("corpus", "none"), "--entities names no annotations"),
    (("tagme_language",), lambda settings: settings["entities"] != "tagme", "--entities is not tagme"),
    (("entity_threshold",), lambda settings: settings["entities"] == "none", "--entities none has no entities"),
    (("top_topics",), lambda settings: settings["topics"] == 0, "--topics 0 has no topics"),
    (("attention_mix",), lambda settings: settings["attention"] == "none", "--attention none has no attention"),
]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class OnceOnly(argparse.Namespace):
    """Refuses a second value for a flag, which argparse would let replace the first. Flags that collect may repeat.

    That holds for the flags that say how to read the data. Scripts append any other flag to override their own
    default, so those are listed in ``overridden`` instead.
    """

    __slots__ = ("_assignments",)

    def __init__(self) -> None:
        super().__setattr__("_assignments", Counter())

    def __setattr__(self, name: str, value: Any) -> None:
        self._assignments[name] += 1  # the first assignment is the default
        if self._assignments[name] > 2 and not isinstance(value, list) and value != getattr(self, name):
            if name in _READER_FLAGS:
                raise argparse.ArgumentError(None, f"{flag(name)} is given twice with different values; keep one")
            vars(self).setdefault("overridden", []).append(name)
        if name != "text" and "" in (value if isinstance(value, list) else [value]):
            raise argparse.ArgumentError(None, f"the value for {name.replace('_', ' ')} is empty")
        super().__setattr__(name, value)


def warn_of_overrides(args: argparse.Namespace) -> None:
    for name in dict.fromkeys(getattr(args, "overridden", ())):
        message = f"{flag(name)} is given more than once; only its last value, {getattr(args, name)}, is used"
        warnings.warn(message, stacklevel=2)


def refuse(args: argparse.Namespace, reason: str, *names: str) -> None:
    """Stop if any of these flags was given. Switches that are off count as not given."""
    for name in names:
        if (value := getattr(args, name, None)) is not None and value is not False:
            message = f"{flag(name)} does not apply, since {reason}; leave it out"
            if name not in SETTINGS or not getattr(args, "resume", False):
                raise InputError(message)
            warnings.warn(message, stacklevel=2)  # a run can only be resumed with the settings that it started with


def check_flags(args: argparse.Namespace) -> None:
    """Refuse what the other arguments already show to be of no effect."""
    out = None if args.command in ("predict", "audit") and str(args.out) == "-" else getattr(args, "out", None)
    if out is None and getattr(args, "report", None) is None:
        refuse(args, "no file is written", "overwrite")
    if args.command == "explain":
        if args.text != "-":
            refuse(args, "TEXT is not read from standard input", "encoding")
        if len({cell.partition("=")[0] for cell in args.column}) < len(args.column):
            raise InputError("--column is given twice for one column; keep one")
    if "preset" in args:  # a command that trains
        given = {name: getattr(args, name) for name in PRESETS[args.model]["default"]}
        settings = resolve(args.model, args.preset, given)
        if args.carry_encoder is not None and settings["encoder"] in ("none", "words"):
            raise InputError("--carry-encoder and --no-carry-encoder do not apply without a hub encoder; leave it out")
        for names, is_idle, reason in _IDLE_SETTINGS:
            if names[0] in settings and is_idle(settings):  # k 0 and reg_weight 0 ask for nothing
                refuse(args, reason, *(name for name in names if name not in ("k", "reg_weight") or given[name]))
    else:
        warn_of_overrides(args)


def check_validation_flags(args: argparse.Namespace, has_split: bool) -> None:
    """Refuse the flags of ``train`` that the presence or the lack of validation texts makes idle."""
    if has_split:
        refuse(args, "the data has a val split", "validation_fraction")
    elif args.validation_fraction == 0:
        refuse(args, "no text is held out", "monitor", *["patience"] * bool(args.patience))
