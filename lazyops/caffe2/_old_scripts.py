"""Prepares a process for a script that cannot be edited."""

from __future__ import annotations

import numpy as np

from lazyops.caffe2._finder import install


def prepare() -> None:
    install()
    # NumPy 1.24 removed these aliases, which most programs of Caffe2's time use.
    for builtin in (bool, float, int, object, str):
        vars(np).setdefault(builtin.__name__, builtin)
