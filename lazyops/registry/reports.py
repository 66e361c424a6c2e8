"""Tells of each failure once: to the handler, in the caller's exception, or as a warning."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator

from lazyops.errors import LoadError, LoadWarning, UnknownOpError, printable
from lazyops.registry import catalog
from lazyops.registry.table import Row, Table

INFO, WARNING = 20, 30


class Reports:
    """The failures that one call has met."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.unreported: list[LoadError] = []

    def report(self, row: Row, error: LoadError) -> None:
        self.unreported.append(error)
        log(WARNING, "failed", row, "%s failed to load: %s", printable(error.detail))
        if handler := self._table.handler:
            self.unreported.remove(error)
            try:
                raise error
            except LoadError:
                handler(error)
            release_frames(error)

    def mark_reported(self, row: Row) -> None:
        """The caller is about to get the library's error, which quotes those that caused it."""
        if row.error in self.unreported:
            self.unreported.remove(row.error)
        if row.error and row.error.reason == "requirement_failed":
            for path in row.requires:
                self.mark_reported(self._table[path])

    def explain_miss(
        self, name: str, what: str, unfinished: Iterable[str], known: Callable[[], list[str]]
    ) -> UnknownOpError:
        rows = self._table.rows()
        certain = catalog.offering(self._table, name)
        possible = [row for row in rows if row.offers is None and row.may_provide(name)]
        suspects = {row: row.error for row in certain + possible if row.error}
        causes = []
        for row, failure in suspects.items():
            self.mark_reported(row)
            whose = "its library" if name in row.ops else "a library that might provide it"
            causes.append(f"{whose} failed to load: {row.path}: {failure.detail}")
        causes += [
            f"{path} may provide it, but is still loading and waits for this very lookup"
            for path in unfinished
            if self._table[path].may_provide(name)
        ]
        causes += _mistaken_requests(rows, name)
        if not any(name in row.ops or row.provides for row in suspects):
            causes += _nearest_names(name, known(), self._table.namespaces())
        first = next(iter(suspects.values()), None)
        lines = [f"no {what} {name!r}" + (f": {causes[0]}" if causes else ""), *causes[1:]]
        lines += [f"hint: {first.hint}"] if first and first.hint else []
        # With no name given, Python would append a guess of its own to the traceback.
        error = UnknownOpError("\n  ".join(map(printable, lines)), name="")
        error.__cause__ = first
        return error


def _mistaken_requests(rows: list[Row], name: str) -> Iterator[str]:
    for row in rows:
        if row.offers is None or not row.build:
            continue
        build = row.build
        is_declared = any(key[0] == name for key in build.names or ())
        if build.kind.why_no_operators and row.provides and row.may_provide(name):
            yield f"{row.path}: {build.kind.why_no_operators}"
        elif is_declared and row.provides == frozenset():
            yield f"{row.path} has it, but is only required: register it too"
        elif is_declared and not row.may_provide(name):
            yield f"{row.path} has it, but its `provides` leaves it out"
        elif not is_declared and name in (row.provides or ()):
            yield f"{row.path} was registered as providing it, but does not"


def _nearest_names(name: str, known: list[str], namespaces: set[str]) -> list[str]:
    from difflib import get_close_matches

    names = {other.lower(): other for other in known if other != name}
    bare = name.rpartition("::")[2].lower()
    nearest = [other for other in names if other.rpartition("::")[2] == bare]
    nearest += get_close_matches(name.lower(), names, cutoff=0.7)
    if quoted := [repr(names[other]) for other in dict.fromkeys(nearest)]:
        return [f"did you mean {' or '.join(quoted[:3])}?"]
    namespace = name.partition("::")[0]
    alike = () if namespace in namespaces else get_close_matches(namespace, namespaces, 1, 0.7)
    return [f"did you mean the namespace {other!r}?" for other in alike]


def failure_of_all(row: Row, errors: tuple[LoadError, ...]) -> LoadError:
    first = errors[0]
    if len(errors) == 1:
        first.library = row.path  # It may have been fetched to another.
        return first
    causes = "; ".join(f"({n}) {each.library}: {each.detail}" for n, each in enumerate(errors, 1))
    message = f"none of its {len(errors)} builds loads: {causes}"
    error = LoadError(row.path, first.reason, message, first.hint)
    error.__cause__ = ExceptionGroup("why each build failed", errors)
    return error


def release_frames(error: LoadError) -> LoadError:
    """The error is kept for long, and its traceback would keep the locals of every caller."""
    error.__traceback__ = error.__context__ = None
    return error


def log(level: int, event: str, row: Row, message: str, *values: object) -> None:
    # A program that has not imported logging has no handlers, and should not pay for the import.
    if (
        "logging" in sys.modules
        and (logger := __import__("logging").getLogger("lazyops")).hasHandlers()
    ):
        extra = {"event": event, "library": row.path}
        logger.log(level, message, printable(row.path), *values, extra=extra)


def warn(error: LoadError) -> None:
    """Warn at the line of the program that called into lazyops."""
    import warnings

    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "lazyops":
        frame = frame.f_back
    # Without a registry of past warnings, so that a failure after retry() is shown too.
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "<string>")
    warnings.warn_explicit(str(error), LoadWarning, *place)
