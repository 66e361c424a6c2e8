"""Chooses the requests that another process needs, as values that pickle."""

import sys
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Any, NamedTuple

from lazyops.kinds import MODULE
from lazyops.registry.loader import peek_names
from lazyops.registry.table import EXPLICIT, PROGRAM, Row, Table, wildcard_for


class Request(NamedTuple):
    """The arguments of `register`. Pickles hold these, so a new field needs a default."""

    path: str
    kind: str | None
    provides: tuple[str, ...] | None
    requires: tuple[str, ...]
    fallbacks: tuple[str, ...]
    isolate: bool | float

    def fields(self, fetch: Callable[[str], str] | None) -> dict[str, Any]:
        """For a table, and without `requires`."""
        provides = None if self.provides is None else frozenset(self.provides)
        return {**self._asdict(), "provides": provides, "requires": (), "fetch": fetch}


Request.__module__ = "lazyops.registry.snapshots"


class DeferredOperator:
    """An operator that has been unpickled. It loads its library when it is first used."""

    def __init__(self, lookup: Callable[..., Any], reduced: tuple[Any, tuple[Any, ...]]) -> None:
        self._load = cache(lambda: lookup(*reduced[1][2:]))
        self._reduced = reduced

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return self._load()(*inputs, **attributes)

    def __getattr__(self, name: str) -> Any:
        # Any other name is a probe, by inspect or a task scheduler, which must not load.
        if name in ("signature", "gradient_rule", "create_step"):
            return getattr(self._load(), name)
        raise AttributeError(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

    def __repr__(self) -> str:
        return f"<operator {self._reduced[1][2]}, unpickled>"


def requests_for(table: Table, names: set[str] | None, describe: bool) -> tuple[Request, ...]:
    """Those that may provide one of the names or, for None, all."""
    rows = table.rows()
    if names is not None:
        patterns = names | set(map(wildcard_for, names))
        rows = [row for row in rows if row.origin == EXPLICIT and _may_offer(row, names, patterns)]
    return (*requests_of(table, rows, describe), *_declaring(table, names))


def requests_of(table: Table, rows: Iterable[Row], describe: bool = False) -> tuple[Request, ...]:
    """With what they require. Built-ins and entry points are found again where they are needed."""
    paths = table.with_requirements(row.path for row in rows if row.origin == EXPLICIT)
    requests = []
    for row in sorted(map(table.__getitem__, paths), key=lambda row: row.rank):
        # One with nothing to offer is loaded for its side effects, and stays so.
        names = (_offered(row) or None) if describe and row.provides is None else row.provides
        provides = None if names is None else tuple(sorted(names))
        fields = row.requires, row.fallbacks, row.isolate
        requests.append(Request(row.path, row.kind, provides, *fields))
    return tuple(requests)


def _declaring(table: Table, names: set[str] | None) -> list[Request]:
    """Requests for the modules that this process imported itself, and another has yet to."""
    provides: dict[str, list[str]] = {}
    declared = table.get(PROGRAM)
    for name, engines in (declared.offers or {}).items() if declared else ():
        operators: list[Any] = [table.operator(PROGRAM, (name, engine)) for engine in engines]
        # A worker of multiprocessing runs the main module again, under the second name.
        for module in {each.module for each in operators} - {"__main__", "__mp_main__"}:
            if module in sys.modules and not table.get(module) and (names is None or name in names):
                provides.setdefault(module, []).append(name)
    return [Request(name, MODULE, tuple(ops), (), (), False) for name, ops in provides.items()]


def _may_offer(row: Row, names: set[str], patterns: set[str]) -> bool:
    if row.provides is not None and patterns.isdisjoint(row.provides):
        return False
    offered = _offered(row)
    return offered is None or not names.isdisjoint(offered)


def _offered(row: Row) -> Collection[str] | None:
    """None if it cannot be told here. Another process may load another of its builds."""
    return None if row.fallbacks else peek_names(row)
