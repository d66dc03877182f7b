"""Describing a function's parameters and a command's flags as plain data."""

import argparse
import inspect
from unittest import mock

from tests.released.release import textssl


def parameters(function):
    """Name, kind and default of each parameter. A required one has the default None."""
    return [
        [name, parameter.kind.name, None if parameter.default is parameter.empty else _shown(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]


def _shown(default):
    return default.__name__ if callable(default) else repr(default)


def arguments(*command):
    """The positional arguments and the flags of the parser that answers ``textssl COMMAND --help``."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        assert textssl(*command, "--help") == 0
    positional, flags = [], {}
    for action in print_help.call_args.args[0]._actions:
        described = {
            "takes_value": action.nargs != 0,
            "required": action.required,
            "choices": [*(action.choices or ())],
        }
        flags |= dict.fromkeys(action.option_strings, described)
        if not action.option_strings:
            positional.append(described)
    return {"positional": positional, "flags": flags}
