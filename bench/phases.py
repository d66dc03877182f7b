"""`python bench/phases.py FILE ARGUMENTS` runs `textssl ARGUMENTS`, and writes each phase's seconds to FILE as JSON.

It samples the main thread's stack, so it times any checkout as it is: the one in the current folder. Work that runs
beside the main thread counts only while that thread waits for it.
"""

import collections
import json
import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType

INTERVAL = 0.01
# A sample belongs to the first phase that has a file or a function on the stack.
PHASES = {
    "Rivals": ("rival_scores",),
    "Scoring": ("show_scores",),
    "Linear path": ("linear.py",),
    "Sentence part": ("sentence_training.py",),
    "Checkpoints": ("checkpoint.py",),
    "Steps": ("steps.py",),
    "Validation": ("loop.py",),
    "Word vectors": ("lexicon.py",),
    "HGAT's graph and teacher": ("build.py", "teacher.py", "teaching.py"),
    "Reading": ("corpus.py",),
}
IMPORTS, OTHER = "Imports", "Other"


def phase(frame: FrameType | None) -> str:
    names = set()
    while frame:
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if code.co_name == "<module>" and module != "__main__":
            return IMPORTS
        if module.startswith("dgl_textssl"):
            names |= {os.path.basename(code.co_filename), code.co_name}
        frame = frame.f_back
    return next((name for name, marks in PHASES.items() if names.intersection(marks)), OTHER)


def _watch(spent: dict[str, float], done: threading.Event) -> None:
    last, main_thread = time.perf_counter(), threading.main_thread().ident or 0
    while not done.wait(INTERVAL):
        now = time.perf_counter()
        spent[phase(sys._current_frames()[main_thread])] += now - last
        last = now


def main() -> int:
    file, sys.path[0] = Path(sys.argv.pop(1)), os.getcwd()
    spent: dict[str, float] = collections.defaultdict(float)
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(spent, done))
    watcher.start()
    try:
        from dgl_textssl import cli

        if not Path(cli.__file__).is_relative_to(os.getcwd()):
            sys.exit(f"{os.getcwd()} is no checkout of dgl_textssl.")
        return cli.main()
    finally:
        done.set()
        watcher.join()
        file.write_text(json.dumps(spent))


if __name__ == "__main__":
    sys.exit(main())
