"""The child process of a trial load. It reports each stage, as a line of JSON, before it begins."""

from __future__ import annotations

import faulthandler
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress

from lazyops._native import dl
from lazyops.binary.elf import identity_at
from lazyops.errors import LoadError
from lazyops.kinds.build import Build, FileChanged

_MAX_ALARM_SECONDS = 2**31 - 1


def main() -> None:
    job = json.load(sys.stdin)
    # A crash here is an expected result, and a hang must end even if the parent is killed.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(int(min(job["lifetime"] + 1, _MAX_ALARM_SECONDS)))
    child = os.getpid()

    def report(stage: str, **details: object) -> None:
        if os.getpid() == child:  # A constructor may fork.
            with open(job["reports"], "w", closefd=False) as pipe:
                print(json.dumps({"stage": stage, **details}), file=pipe)

    def announce(suspicion: object) -> None:
        before.update(dl.loaded_libraries())
        report("loading")

    before: set[tuple[str, str]] = set()
    try:
        build = Build(job["path"], job["kind"])
        build.prepare()
        _replay(job["replay"], job["shared"], report)
        report("checking")
        with suppress(FileChanged):  # The parent is about to see that too.
            build.load(announce, nullcontext())
    except LoadError as error:
        report("refused", error=[error.reason, error.detail, error.hint])
    else:
        files = {path: identity_at(path) for path, _ in set(dl.loaded_libraries()) - before}
        files[build.path] = build.file.identity if build.file else None
        declared = (build.declarations() or {}).items()
        operators = [[*key, each.signature, each.doc] for key, each in declared]
        report("passed", files=files, operators=operators)
    # Destructors are not on trial.
    os._exit(0)


def _replay(paths: list[str], shared: list[str], report: Callable[..., None]) -> None:
    """Load what the parent has loaded, silently, so that the last words are the library's own."""
    output, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    for path in paths:
        report("replaying", path=path)
        with suppress(OSError):
            dl.open(path, share_symbols=path in shared)
    os.dup2(output, 1)
    os.dup2(output, 2)
