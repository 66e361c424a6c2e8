"""Names the other library, when torch has ended a process over a namespace or an operator."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from lazyops.binary.contents import strings_in
from lazyops.binary.elf.linked import try_linked
from lazyops.errors import LoadError

_CLASH = re.compile(
    r"(?:register the namespace (?P<namespace>\w+);|register an operator \((?P<operator>\w+::\w+))"
    r".*?(?:Previous registration of TORCH_LIBRARY was|Original registration:) "
    r"registered (?:at (?P<source>.*?):\d+)?",
    re.DOTALL,
)
_TORCH_LIBRARY = re.compile(r"lib(torch(_\w+)?|c10(_\w+)?)\.so")
CLASH_HINT = "load one build of it only; one that adds to a namespace needs TORCH_LIBRARY_FRAGMENT"


def links_to_torch(needed: Sequence[str]) -> bool:
    return any(map(_TORCH_LIBRARY.fullmatch, needed))


def explain_crash(error: LoadError, output: str, loaded: Sequence[str]) -> LoadError:
    """`error` itself, unless the process's `output` tells of a clash with one of `loaded`."""
    if not (found := _CLASH.search(output)):
        return error
    name, source = found["namespace"] or found["operator"], found["source"] or ""
    marks = {os.fsencode(each) for each in (*name.split("::"), source) if each}
    scores = {
        linked.path: len(strings_in(linked.path, marks))
        for linked in filter(None, map(try_linked, loaded))
        if links_to_torch(linked.needed) and not _TORCH_LIBRARY.fullmatch(linked.soname or "")
    }
    other = max(scores, key=scores.__getitem__, default="")
    if not scores.get(other) or source.endswith(".py") or source == os.devnull:
        other = "other code"
    place = f", in {source}" if source and source != os.devnull else ""
    message = f"it aborts the process: {other} has already registered {name} with torch{place}"
    return LoadError(error.library, "duplicate_op", message, CLASH_HINT)
