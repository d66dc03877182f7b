"""The ``textssl`` command: arguments in, progress and messages out."""

import argparse
import atexit
import gc
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from .. import __version__
from .._install import needing_full
from .._threads import BESIDE
from ..errors import TextSSLError
from .common.flags import OnceOnly, check_flags
from .common.terminal import say

# Each is a module here with add_arguments(parser) and run(args), which does its heavy imports itself.
COMMANDS = {
    "train": "train a classifier on labelled texts or on class names, and save it",
    "evaluate": "score a saved model on labelled texts",
    "predict": "label texts with a saved model",
    "explain": "show why a saved model labels a text as it does",
    "inspect": "show how a file is read and what in it is suspect",
    "audit": "rank the rows of a file by how likely their label is wrong",
    "suggest": "list the unlabelled rows that are most worth labelling",
    "doctor": "show versions, the back ends in use, and the remedy for whatever is missing",
}
# The commands that train have dozens of flags. Their --help shows these, and --help-all the others too.
COMMON_FLAGS = {
    "train": ("--out", "--classes", "--labels", "--overwrite", "--resume", "--report", "--model", "--preset"),
    "audit": ("--out", "--format", "--overwrite", "--model", "--cv"),
}
_COMMON_TO_BOTH = ("--help", "--device", "--vectors", "--text-column", "--label-column", "--pair-column")


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, rest = super().parse_known_args(args, namespace or OnceOnly())
        return argparse.Namespace(**vars(parsed)), rest  # a plain one, which a command may change

    def error(self, message: str) -> NoReturn:
        _fail(f"{message}; see '{self.prog} --help'")
        self.exit(2)


def _parser(argv: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """It imports only the commands that ``argv`` names, so that ``doctor`` runs whatever is missing."""
    parser = _Parser(prog="textssl", description="Train and use graph-based text classifiers.")
    parser.add_argument("--version", action="version", version=f"textssl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        if name in argv:
            import_module(f"{__name__}.{name}").add_arguments(command)
        if name in COMMON_FLAGS:
            if "--help-all" not in argv:
                _hide_flags(command, {*COMMON_FLAGS[name], *_COMMON_TO_BOTH})
            command.add_argument("--help-all", action="help", help="show every flag")
    return parser


def _hide_flags(command: argparse.ArgumentParser, shown: set[str]) -> None:
    for action in command._actions:
        if action.option_strings and shown.isdisjoint(action.option_strings):
            action.help = argparse.SUPPRESS


def _one_line(message: object) -> str:
    return " ".join(line.strip() for line in str(message).splitlines())


def _fail(message: object, status: int = 1) -> int:
    say(f"textssl: error: {_one_line(message)}")
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"textssl: warning: {_one_line(message)}")


def _abandon_output() -> None:
    """Point standard output at nothing if it cannot be flushed, or Python would try again, aloud, as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _interrupting(received: list[int]) -> Iterator[None]:
    """Treat SIGTERM and a closed terminal as Ctrl-C, so that partial files and locks are removed on the way out."""

    def interrupt(number: int, _: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [number for number in numbers if may_handle and signal.getsignal(number) is signal.SIG_DFL]  # not nohup's
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if argv is not None:
        return _run(argv)
    gc.set_threshold(10_000, 10, 100)  # the process is ours, and searching torch's objects for cycles takes a second
    atexit.register(gc.freeze)
    status = _run(sys.argv[1:])
    if status and any(thread.name.startswith(BESIDE) for thread in threading.enumerate()):
        os._exit(status)  # or Python would wait for the work beside the steps
    return status


def _run(argv: Sequence[str]) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show is no failure
    signals: list[int] = [signal.SIGINT]
    try:
        with warnings.catch_warnings(), _interrupting(signals):
            warnings.showwarning = _show_warning
            warnings.simplefilter("ignore", SyntaxWarning)  # from DGL's source, if it was installed uncompiled
            warnings.filterwarnings("ignore", module="sklearn")  # such as of a rival's slow convergence
            args = _parser(argv).parse_args(argv)
            check_flags(args)
            with needing_full(args.command):
                status = import_module(f"{__name__}.{args.command}").run(args)
            sys.stdout.flush()
            return status or 0
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else _fail(stop.code) if stop.code else 0
    except BrokenPipeError:
        return 141  # as if by SIGPIPE
    except KeyboardInterrupt as interrupt:
        say(f"textssl: interrupted; {_one_line(interrupt)}" if interrupt.args else "textssl: interrupted")
        return 128 + signals[-1]
    except TextSSLError as error:
        return _fail(error)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error)
    except (MemoryError, RuntimeError) as error:  # torch's allocators raise the second
        if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        return _fail("out of memory; use fewer or shorter texts, a smaller --batch-size, or --device cpu")
    except ImportError as error:
        return _fail(f"{error}; 'textssl doctor' gives the remedy")
    finally:
        _abandon_output()
