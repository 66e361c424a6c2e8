"""Reads what the system loader wrote under LD_DEBUG=files,libs: every dlopen, whoever made it.

An audit library or a wrapper of dlopen would change the static TLS or the search that is watched.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from lazyops.binary.elf.linked import try_linked

_LINE = re.compile(
    r"\s*(?P<pid>\d+):\t(?:"
    r"file=(?P<name>.*) \[\d+\];  (?P<event>dynamically loaded|needed|generating|destroying).*"
    r"|  trying file=(?P<tried>.*)"
    r"|calling init: (?P<started>.*)"
    r"|opening file=(?P<opened>.*) \[\d+\]; .*"
    r"|(?P<culprit>.*): error: [\w ]+: (?P<complaint>.*) \((?:fatal|continued)\))"
)


@dataclass
class Load:
    """One dlopen. `path` stays the name that was asked for, if no file was found for it."""

    path: str
    # The libraries that were in the process before it.
    beside: list[str]
    message: str = ""
    is_mapped: bool = False
    # The library, of it and its dependencies, whose constructors were the last to begin.
    started: str = ""
    has_succeeded: bool = False


@dataclass
class Trace:
    loads: list[Load] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Load]:
        """Those that neither succeeded nor were made good later."""
        loaded = {*map(os.path.realpath, self.libraries), *map(os.path.basename, self.libraries)}
        return [
            load
            for load in self.loads
            if not (load.has_succeeded or load.started)
            if (os.path.realpath(load.path) if "/" in load.path else load.path) not in loaded
            # A sound file that was never mapped was only asked after, with RTLD_NOLOAD.
            if load.is_mapped or not try_linked(load.path)
        ]

    @property
    def unfinished(self) -> Load | None:
        """The innermost load whose constructors had begun and not ended."""
        return next(
            (each for each in self.loads[::-1] if each.started and not each.has_succeeded), None
        )


def read_trace(lines: Iterable[str], pid: int) -> Trace:
    trace, tried, asked = Trace(), "", None
    running: list[Load] = []  # A constructor may call dlopen.
    for line in lines:
        if not (found := _LINE.fullmatch(line.rstrip("\n"))) or int(found["pid"]) != pid:
            continue
        name, event = found["name"], found["event"]
        if event == "dynamically loaded":
            trace.loads.append(asked := Load(name, trace.libraries[:]))
        elif found["tried"]:
            tried = found["tried"]
            if asked and not asked.is_mapped and "/" not in asked.path and os.path.lexists(tried):
                asked.path = tried
        elif found["started"]:
            trace.libraries.append(found["started"])
            if asked:
                running.append(asked)
            asked = None
            if running:
                running[-1].started = found["started"]
        elif found["opened"]:
            # Without "calling init", it was a second name for a library that is there already.
            if running and running[-1].path == found["opened"]:
                running.pop().has_succeeded = True
            elif asked and os.path.realpath(asked.path) == os.path.realpath(found["opened"]):
                asked.has_succeeded, asked = True, None
        elif asked and event == "generating":
            if not asked.is_mapped:
                asked.path, asked.is_mapped = name if "/" in name else tried, True
            asked.message = ""
        elif asked and event == "needed":
            asked.message = f"{name}: cannot open shared object file"  # Unless it is found next.
        elif asked and found["complaint"]:
            asked.message = f"{found['culprit']}: {found['complaint']}"
        elif event == "destroying":
            asked = None
    return trace
