"""The flags that describe a classifier, for the commands that train one."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING, Any

from ...classifiers.common import rules
from ...classifiers.common.resolve import given_in, resolve
from ...classifiers.common.settings import PRESET_NAMES, PRESETS, SETTINGS
from ...errors import InputError
from .flags import flag

if TYPE_CHECKING:
    from ...classifiers.common.estimator import TextClassifier


def add_classifier_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=list(PRESETS), default="textssl", help="hgat also learns from unlabelled short texts")
    add("--preset", choices=PRESET_NAMES, default="default", help="accurate is slow on a CPU; paper is as published")
    add("--seed", type=int, default=0)
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add(
        "--capture",
        action=argparse.BooleanOptionalAction,
        help="textssl: train with fixed shapes, which a GPU replays as one CUDA graph [on a GPU, where it works]",
    )
    add("--class-weight", choices=["balanced"], help="weigh rare classes up")
    add("--node-column", action="append", default=[], metavar="NAME", help="hgat: make nodes of this column's values")
    add("--quiet", action="store_true", help="show no progress bars")
    add = parser.add_argument_group(
        "settings", "In brackets: each model's value under the default preset."
    ).add_argument
    for name, setting in SETTINGS.items():
        values = {model: own["default"][name] for model, own in PRESETS.items() if name in own["default"]}
        shown = ", ".join(f"{model}: {'automatic' if value is None else value}" for model, value in values.items())
        options: dict[str, Any] = {"type": setting.kind, "choices": setting.choices or None}
        if setting.kind is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif not setting.choices:
            options["metavar"] = {int: "N", float: "X", str: "NAME"}[setting.kind]
        add(flag(name), help=f"{setting.help} [{shown}]", **options)


def foreign_settings(args: argparse.Namespace, model: str) -> list[str]:
    """The settings that were given, and that ``model`` does not have."""
    own = {*PRESETS[model]["default"], "node_column" if model == "hgat" else "capture"}
    names = (name for name in (*SETTINGS, "node_column", "capture") if name not in own)
    return [name for name in names if getattr(args, name) not in (None, [])]


def check_settings(args: argparse.Namespace, pairs: bool = False, validated: bool | None = None) -> None:
    """Call this before reading any data, so that a wrong flag is refused at once, and again with the data's facts."""
    from ...text import check_vectors

    if foreign := [flag(name) for name in foreign_settings(args, args.model)]:
        raise InputError(f"--model {args.model} has no setting {', '.join(foreign)}. Leave it out.")
    if args.model == "hgat" and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("HGAT trains on one network in one process. Start it without torchrun.")
    given = given_in(args.model, vars(args))
    settings = resolve(args.model, args.preset, given, pairs)
    for name, reason in rules.check(args.model, settings, given, validated).items():
        raise InputError(f"{flag(name)} does not apply {reason}; leave it out")
    check_vectors(settings.vectors)


def new_classifier(args: argparse.Namespace, node_columns: list[str]) -> TextClassifier:
    from ...classifiers.loading import classifier_class

    params = given_in(args.model, vars(args))
    params |= {"preset": args.preset, "class_weight": args.class_weight, "device": args.device}
    if args.capture is not None:
        params["capture"] = args.capture
    if node_columns:
        params["node_columns"] = node_columns
    return classifier_class(args.model)(**params, random_state=args.seed, verbose=not args.quiet)
