"""Carries requests and operators to other processes, still unloaded."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from lazyops.errors import LoadError
from lazyops.registry import Library, Registry, default_registry
from lazyops.registry.library import EXPLICIT, wildcard_for

if TYPE_CHECKING:
    from lazyops.kinds.base import Key, Operator


class Request(NamedTuple):
    """The arguments of `register`. Pickles hold these, so a new field needs a default."""

    path: str
    kind: str | None
    provides: tuple[str, ...] | None
    requires: tuple[str, ...]
    fallbacks: tuple[str, ...]
    isolate: bool | float


@dataclass(frozen=True)
class Snapshot:
    """Requests in order of precedence, as a value that pickles."""

    requests: tuple[Request, ...]

    @property
    def paths(self) -> tuple[str, ...]:
        """Every file that it names."""
        files = (request for request in self.requests if request.kind != "python")
        return tuple(path for request in files for path in (request.path, *request.fallbacks))

    def restore(
        self, registry: Registry | None = None, *, fetch: Callable[[str], str] | None = None
    ) -> list[Library]:
        """Register the requests, by default with the default registry, and load none.

        `fetch(path)` is called when a file is first needed and is not there. It returns the path
        of a copy, or raises LoadError.
        """
        registry = registry or default_registry
        # A library may require one that was registered after it, so those are linked afterwards.
        libraries = {
            path: registry._add(path, kind, _as_set(provides), (), fallbacks, isolate)
            for path, kind, provides, _, fallbacks, isolate in self.requests
        }
        for request in self.requests:
            requires = tuple(libraries[path] for path in request.requires)
            library = registry._add(request.path, request.kind, frozenset(), requires)
            library._fetch = fetch or library._fetch
        return list(libraries.values())


def _as_set(names: Iterable[str] | None) -> frozenset[str] | None:
    return None if names is None else frozenset(names)


def take_snapshot(registry: Registry, ops: Iterable[str] | None, describe: bool) -> Snapshot:
    libraries = [library for library in registry.libraries() if library._rank[0] == EXPLICIT]
    names = None if ops is None else set(ops)
    if names is not None:
        patterns = names | set(map(wildcard_for, names))
        libraries = [library for library in libraries if _may_offer(library, names, patterns)]
    return Snapshot((*_snapshot_of(libraries, describe).requests, *_declaring(registry, names)))


def _declaring(registry: Registry, names: set[str] | None) -> list[Request]:
    """Requests for the modules that this process imported itself, and another has yet to."""
    provides: dict[str, list[str]] = {}
    declared: dict[Key, Any] = registry._declared._operators.copy() if registry._declared else {}
    for (name, _), operator in declared.items():
        # A worker of multiprocessing runs the main module again, under the second name.
        is_main = operator.module in ("__main__", "__mp_main__")
        is_loose = operator.module in sys.modules and operator.module not in registry._libraries
        if is_loose and not is_main and (names is None or name in names):
            provides.setdefault(operator.module, []).append(name)
    return [Request(name, "python", tuple(ops), (), (), False) for name, ops in provides.items()]


def _may_offer(library: Library, names: set[str], patterns: set[str]) -> bool:
    if library._provides is not None and patterns.isdisjoint(library._provides):
        return False
    offered = _offered_names(library)
    return offered is None or not names.isdisjoint(offered)


def _offered_names(library: Library) -> Collection[str] | None:
    """None if it cannot be told here. Another process may load another of its builds."""
    if library._fallbacks:
        return None
    try:
        declarations = library.describe()
    except LoadError:
        return None
    return None if declarations is None else {name for name, _ in declarations}


def _snapshot_of(libraries: list[Library], describe: bool = False) -> Snapshot:
    included, unvisited = set(libraries), list(libraries)
    while unvisited:
        required = set(unvisited.pop()._requires) - included
        included |= required
        unvisited += required
    in_order = sorted(included, key=lambda library: library._rank)
    return Snapshot(tuple(_request_for(library, describe) for library in in_order))


def _request_for(library: Library, describe: bool) -> Request:
    provides: Collection[str] | None = library._provides
    if describe and provides is None:
        # One with nothing to offer is loaded for its side effects, and stays so.
        provides = _offered_names(library) or None
    return Request(
        library.path,
        library._kind,
        None if provides is None else tuple(sorted(provides)),
        tuple(required.path for required in library._requires),
        library._fallbacks,
        library._isolate,
    )


def restore_registry(snapshot: Snapshot, is_default: bool) -> Registry:
    """The requests of a registry of one's own go to a new one, where they clash with nothing."""
    registry = default_registry if is_default else Registry()
    snapshot.restore(registry)
    return registry


def _way_back_to(library: Library) -> tuple[Snapshot, bool]:
    # Built-ins and entry points are found again, wherever they are installed there.
    snapshot = _snapshot_of([library] if library._rank[0] == EXPLICIT else [])
    return snapshot, library._registry is default_registry


def reduce_library(library: Library) -> tuple[Any, ...]:
    return restore_library, (*_way_back_to(library), library.path, library._kind)


def restore_library(snapshot: Snapshot, is_default: bool, path: str, kind: str | None) -> Library:
    """The request, with the state that it has in this process."""
    registry = restore_registry(snapshot, is_default)
    if not snapshot.requests:
        registry.libraries(installed=True)
    return registry._libraries.get(path) or registry._add(path, kind, frozenset())


def reduce_operator(library: Library, key: Key) -> tuple[Any, ...]:
    return restore_operator, (*_way_back_to(library), *key)


def restore_operator(snapshot: Snapshot, is_default: bool, name: str, engine: str) -> Operator:
    registry = restore_registry(snapshot, is_default)
    arguments = snapshot, is_default, name, engine
    return registry._resolved.get((name, engine)) or DeferredOperator(registry, arguments)


class DeferredOperator:
    """An operator that has been unpickled. It loads its library when it is first used."""

    def __init__(self, registry: Registry, arguments: tuple[Snapshot, bool, str, str]) -> None:
        self._registry = registry
        self._arguments = arguments
        self._operator: Operator | None = None

    def _load(self) -> Operator:
        self._operator = self._operator or self._registry.lookup(*self._arguments[2:])
        return self._operator

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return (self._operator or self._load())(*inputs, **attributes)

    def __getattr__(self, name: str) -> Any:
        # Any other name is a probe, by inspect or a task scheduler, which must not load.
        if name in ("signature", "gradient_rule", "create_step"):
            return getattr(self._load(), name)
        raise AttributeError(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_operator, self._arguments

    def __repr__(self) -> str:
        return f"<operator {self._arguments[2]}, unpickled>"
