"""The flags that describe a classifier, for the commands that train one."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING, Any

from ..classifiers.common.settings import PRESET_NAMES, PRESETS, SETTINGS, resolve
from ..errors import InputError
from .flags import flag

if TYPE_CHECKING:
    from ..classifiers.common.estimator import TextClassifier


def add_classifier_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=list(PRESETS), default="textssl")
    presets = list(dict.fromkeys(name for names in PRESET_NAMES.values() for name in names))
    add("--preset", choices=presets, default="default", help="gives the settings below their values")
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


def checked_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that flags give. Call this before reading any data, so that a wrong flag is refused at once."""
    from ..text import check_vectors

    given = {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
    foreign = [flag(name) for name in given if name not in PRESETS[args.model]["default"]]
    foreign += ["--node-column"] * bool(args.node_column and args.model != "hgat")
    foreign += ["--capture or --no-capture"] * (args.capture is not None and args.model != "textssl")
    if foreign:
        raise InputError(f"--model {args.model} has no setting {', '.join(foreign)}. Leave it out.")
    if args.model == "hgat" and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("HGAT trains on one network in one process. Start it without torchrun.")
    check_vectors(resolve(args.model, args.preset, given)["vectors"])
    return given if args.capture is None else given | {"capture": args.capture}


def new_classifier(args: argparse.Namespace, settings: dict[str, Any], node_columns: list[str]) -> TextClassifier:
    from ..classifiers.loading import classifier_class

    return classifier_class(args.model)(
        preset=args.preset,
        class_weight=args.class_weight,
        device=args.device,
        random_state=args.seed,
        verbose=not args.quiet,
        **settings,
        **({"node_columns": node_columns} if node_columns else {}),
    )
