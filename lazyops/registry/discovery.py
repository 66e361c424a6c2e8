"""Finds the libraries that no call asked for: built-ins, entry points and the environment's."""

from __future__ import annotations

import os
import sys

from lazyops.errors import LoadError, LoadWarning
from lazyops.registry.library import BUILT_IN, Library
from lazyops.registry.locks import mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from lazyops.registry import Registry
    from lazyops.registry.catalog import Catalog

    # A path or a module's name, its kind, and what it provides.
    Found = tuple[str, str | None, frozenset[str] | None]

ENTRY_POINT_GROUP = "lazyops.libraries"


def register_environment(registry: Registry) -> None:
    for path in filter(None, os.environ["LAZYOPS_LIBRARIES"].split(os.pathsep)):
        try:
            registry.register(path)
        except LoadError as error:  # With LAZYOPS_EAGER, and before any handler can be set.
            _warn(str(error))


def discover(registry: Registry, catalog: Catalog, origin: int) -> None:
    """Add the built-in plugins, or the entry points."""
    found = list(_built_ins() if origin == BUILT_IN else _entry_points())
    absent = list(_absent_built_ins(registry)) if origin == BUILT_IN else []
    with mutex:
        for path, kind, provides in found:
            registry._add(path, kind, provides, origin=origin)
        registry._changed.update(dict.fromkeys(absent))
        catalog.discovered.add(origin)


def _plugin_files() -> Iterator[tuple[str, str, str]]:
    """The path, stem and suffix of each. In an editable install the package has two folders."""
    for package in sys.modules["lazyops"].__path__:
        folder = os.path.join(package, "plugins")
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            yield f"{folder}/{name}", *os.path.splitext(name)


def _built_ins() -> Iterator[Found]:
    for path, stem, suffix in _plugin_files():
        if suffix == ".so":
            yield path, "native", None
        elif suffix == ".provides":
            yield f"lazyops.plugins.{stem}", "python", frozenset(_read(path).split())


def _absent_built_ins(registry: Registry) -> Iterator[Library]:
    """Plugins that could not be built. They are not listed, and only explain a missing name."""
    for path, stem, suffix in _plugin_files():
        if suffix == ".absent":
            names, cause, hint, *_ = *_read(path).splitlines(), "", ""
            rank, provides = (BUILT_IN, sys.maxsize), frozenset(names.split())
            library = Library(registry, f"lib{stem}.so", "native", rank, provides)
            library.error = LoadError(library.path, "not_built", cause, hint)
            library.state = "failed"
            yield library


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return file.read().decode()


def _entry_points() -> Iterator[Found]:
    from importlib_metadata import distributions

    # The order of distributions in one folder is the file system's, and precedence must not be.
    entries = sorted(_group_entries(distributions()), key=lambda entry: entry[:2])
    for namespace, value, distribution in entries:
        package, _, file = map(str.strip, value.partition(":"))
        provides = frozenset([f"{namespace}::*"])
        if file:
            yield _file_in_package(package, file, distribution), None, provides
        else:
            yield package, "python", provides


def _group_entries(
    distributions: Iterable[Any],
) -> Iterator[tuple[str, str, Any]]:
    seen = set()
    for distribution in distributions:
        try:
            if ENTRY_POINT_GROUP not in (distribution.read_text("entry_points.txt") or ""):
                continue
            # As with imports, the first on sys.path hides other versions.
            if distribution.name not in seen:
                seen.add(distribution.name)
                for entry in distribution.entry_points.select(group=ENTRY_POINT_GROUP):
                    yield entry.name, entry.value, distribution
        except Exception as error:  # One damaged package must not hide the others.
            folder = distribution.locate_file("")
            _warn(f"cannot read the entry points of a package in {folder}: {error}")


def _file_in_package(package: str, file: str, distribution: Any) -> str:
    from importlib.util import find_spec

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


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, LoadWarning, stacklevel=2)
