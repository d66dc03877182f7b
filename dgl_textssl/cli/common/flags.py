"""No flag is silently ignored: one that is empty or could have no effect is refused, and an overridden one is named.

The reader's flags depend on the file's format, so ``ReadOptions.allow`` refuses those.
"""

import argparse
import warnings
from collections import Counter
from typing import Any

from ...errors import InputError


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class OnceOnly(argparse.Namespace):
    """Warns where a second value of a flag replaces the first, and refuses an empty value."""

    __slots__ = ("_assignments",)

    def __init__(self) -> None:
        super().__setattr__("_assignments", Counter())

    def __setattr__(self, name: str, value: Any) -> None:
        self._assignments[name] += 1  # the first assignment is the default
        if self._assignments[name] > 2 and not isinstance(value, list) and value != getattr(self, name):
            warnings.warn(f"{flag(name)} is given more than once; only its last value is used", stacklevel=1)
        if name != "text" and "" in (value if isinstance(value, list) else [value]):
            raise argparse.ArgumentError(None, f"the value for {name.replace('_', ' ')} is empty")
        super().__setattr__(name, value)


def refuse(args: argparse.Namespace, reason: str, *names: str) -> None:
    """Stop if any of these flags was given. Switches that are off count as not given."""
    for name in names:
        if (value := getattr(args, name, None)) is not None and value is not False:
            raise InputError(f"{flag(name)} does not apply, since {reason}; leave it out")


def check_flags(args: argparse.Namespace) -> None:
    """Refuse what the other arguments already show to be of no effect."""
    out = getattr(args, "out", None)
    prints_table = args.command in ("predict", "audit", "suggest") and str(out) == "-"
    if (out is None or prints_table) and getattr(args, "report", None) is None:
        refuse(args, "no file is written", "overwrite")
    if args.command == "explain":
        if args.text != "-":
            refuse(args, "TEXT is not read from standard input", "encoding")
        if len({cell.partition("=")[0] for cell in args.column}) < len(args.column):
            raise InputError("--column is given twice for one column; keep one")
