"""Tells of each failure once: to the handler, in the caller's exception, or as a warning."""

import sys

from lazyops.errors import LoadError, LoadWarning, printable
from lazyops.registry.table import Row, Table

INFO, WARNING = 20, 30


class Reports:
    """The failures that one call has met."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.unreported: list[LoadError] = []
        self.cautions: list[str] = []

    def report(self, row: Row, error: LoadError) -> None:
        self.unreported.append(error)
        log(WARNING, "failed", row, "%s failed to load: %s", printable(error.detail))
        if handler := self.table.handler:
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
                self.mark_reported(self.table[path])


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


def warn(problem: object) -> None:
    """Warn at the line of the program that called into lazyops."""
    import warnings

    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "lazyops":
        frame = frame.f_back
    # Without a registry of past warnings, so that a failure after retry() is shown too.
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "<string>")
    warnings.warn_explicit(str(problem), LoadWarning, *place)
