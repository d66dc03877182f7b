"""No flag is accepted and then ignored: one that is given twice, is empty or could have no effect is refused or named.

The reader's flags depend on the file's format, so ``ReadOptions.allow`` refuses those.
"""

import argparse
import warnings
from collections import Counter
from dataclasses import fields
from typing import Any

from ...errors import InputError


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
            from ...data import ReadOptions  # not at the top, since doctor must start without any dependency

            if name in {option.name for option in fields(ReadOptions)}:
                raise argparse.ArgumentError(None, f"{flag(name)} is given twice with different values; keep one")
            vars(self).setdefault("overridden", []).append(name)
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
    out = (
        None if args.command in ("predict", "audit", "suggest") and str(args.out) == "-" else getattr(args, "out", None)
    )
    if out is None and getattr(args, "report", None) is None:
        refuse(args, "no file is written", "overwrite")
    if args.command == "explain":
        if args.text != "-":
            refuse(args, "TEXT is not read from standard input", "encoding")
        if len({cell.partition("=")[0] for cell in args.column}) < len(args.column):
            raise InputError("--column is given twice for one column; keep one")
    for name in dict.fromkeys(getattr(args, "overridden", ())):
        message = f"{flag(name)} is given more than once; only its last value, {getattr(args, name)}, is used"
        warnings.warn(message, stacklevel=2)
