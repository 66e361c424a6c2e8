"""The child process of a trial load. It reports each stage, as a line of JSON, before it begins."""

from __future__ import annotations

import faulthandler
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from lazyops._native import dl
from lazyops.binary.elf import identity_at
from lazyops.errors import LoadError
from lazyops.kinds import open_library

_MAX_ALARM_SECONDS = 2**31 - 1


def main(reports: int) -> None:
    job = json.load(sys.stdin)
    # A crash here is an expected result, and a hang must end even if the parent is killed.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(int(min(job["lifetime"] + 1, _MAX_ALARM_SECONDS)))
    child = os.getpid()

    def report(stage: str, **details: object) -> None:
        if os.getpid() == child:  # A constructor may fork.
            with open(reports, "w", closefd=False) as pipe:
                print(json.dumps({"stage": stage, **details}), file=pipe)

    try:
        identity = identity_at(job["path"])
        library = open_library(job["path"], job["kind"])
        library.prepare()
        _replay(job["replay"], job["shared"], report)
        report("checking")
        library.check()
        before = set(dl.loaded_libraries())
        report("loading")
        library.load()
    except LoadError as error:
        report("refused", error=[error.reason, error.detail, error.hint])
    else:
        files = {path: identity_at(path) for path, _ in set(dl.loaded_libraries()) - before}
        declared = (library.declarations or {}).items()
        operators = [[*key, each.signature, each.doc] for key, each in declared]
        report("passed", files={**files, job["path"]: identity}, operators=operators)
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
