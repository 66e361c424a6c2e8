"""The exceptions and the warning that lazyops raises."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_MAX_QUOTED_LENGTH = 2000


class LoadError(OSError):
    """A library cannot be loaded.

    `library` is its path or module name, `reason` a short stable code, `detail` the cause in
    words, and `hint` what to do about it.
    """

    def __init__(self, library: str, reason: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.library = library
        self.reason = reason
        self.detail = message
        self.hint = hint

    def __str__(self) -> str:
        text = f"cannot load {printable(self.library)}: {printable(self.detail)}"
        return f"{text}\n  hint: {printable(self.hint)}" if self.hint else text

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.library, self.reason, self.detail, self.hint), self.__dict__


class LoadWarning(RuntimeWarning):
    """A library failed to load, with no handler set, during a call that did not need it."""


class StillLoading(Exception):
    """Waiting for a library would never end, as in a circular import. It never reaches a caller."""


class OpError(RuntimeError):
    """An operator refused its inputs or attributes, or failed."""


class IoError(OpError):
    """An operator lost a peer or a connection."""


class OpTimeoutError(OpError):
    """An operator waited for longer than it was allowed to."""


class UnknownOpError(AttributeError, RuntimeError):
    """No library provides the operator.

    It is an AttributeError so that `hasattr(ops, name)` works, and a RuntimeError as in Caffe2.
    """


def printable(text: str) -> str:
    """Text that is safe on a terminal: control characters are spelled out as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str) -> str:
    """`text` on one line, of bounded length, and with nothing that could steer a terminal."""
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[:_MAX_QUOTED_LENGTH] + "..."
    return printable(text)


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """The few that were most likely meant, whatever their letter case and word separators."""
    from difflib import get_close_matches

    plain = str.maketrans("-.", "__")
    names = {each.lower().translate(plain): each for each in known if each != name}
    return [names[each] for each in get_close_matches(name.lower().translate(plain), names, 3, 0.7)]
