"""What is installed in this Python environment."""

from __future__ import annotations

import os
import warnings
from importlib.util import find_spec
from typing import Any, NamedTuple

import importlib_metadata

from lazyops.errors import LoadWarning


class EntryPoint(NamedTuple):
    name: str
    value: str
    distribution: Any


def entry_points(group: str) -> list[EntryPoint]:
    """Sorted, since the order of distributions in one folder is only the file system's."""
    found, seen = [], set()
    for distribution in importlib_metadata.distributions():
        try:
            if group not in (distribution.read_text("entry_points.txt") or ""):
                continue
            # As with imports, the first on sys.path hides other versions.
            if distribution.name not in seen:
                seen.add(distribution.name)
                for entry in distribution.entry_points.select(group=group):
                    found.append(EntryPoint(entry.name, entry.value, distribution))
        except Exception as error:  # One damaged package must not hide the others.
            folder = distribution.locate_file("")
            message = f"cannot read the entry points of a package in {folder}: {error}"
            warnings.warn(message, LoadWarning, stacklevel=2)
    return sorted(found, key=lambda entry: entry[:2])


def file_in_package(package: str, file: str, distribution: Any) -> str:
    """Where the file is, or should be. The package is not imported."""
    # Finding a dotted name would import its parents.
    top, *below = package.split(".")
    try:
        folders = getattr(find_spec(top), "submodule_search_locations", None)
    except (ImportError, ValueError):
        folders = None
    paths = [
        os.path.abspath(os.path.join(folder, *below, file))
        for folder in folders or [str(distribution.locate_file(top))]
    ]
    return next(filter(os.path.lexists, paths), paths[0])
