"""Keeps the module paths in released pickles of records, nets, readers and jobs resolving."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_ROOMS = {
    "records": "fields",
    "tasks": "blocks builder context nodes operations outputs session setups task",
    "streams": "dataset pipeline queues",
    "checkpoints": "history job runner",
}
# For each former module of `lazyops.jobs`, the modules of `lazyops` that now have its contents.
_HOMES = {
    **{name: [f"jobs.{room}.{name}"] for room, names in _ROOMS.items() for name in names.split()},
    "checkpoint_files": ["jobs.checkpoints.files"],
    "checkpoints": ["jobs.checkpoints.managers"],
    "readers": ["jobs.streams.readers", "caffe2.python.dataio"],
    "records": ["jobs.records.values"],
    "stored": ["caffe2.python._stored"],
    "streams": ["jobs.streams.base"],
}


def keep_resolving() -> None:
    for name in _HOMES:
        path = f"lazyops.jobs.{name}"
        # Some of the former modules are folders now.
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = partial(_find, name)


def _find(former: str, name: str) -> Any:
    # Tools probe every module for names such as __file__, which must import nothing.
    for home in () if name.startswith("__") else _HOMES[former]:
        contents = vars(import_module(f"lazyops.{home}"))
        if name in contents:
            return contents[name]
    raise AttributeError(f"module 'lazyops.jobs.{former}' has no attribute {name!r}")
