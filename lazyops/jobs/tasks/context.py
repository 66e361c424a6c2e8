"""Objects that become the current one of their class, on this thread, inside a `with` block."""

from __future__ import annotations

import threading
from collections import defaultdict
from contextlib import ContextDecorator
from typing import Any, Literal, Self, overload


class NoContextError(RuntimeError, AssertionError):
    """Something needs an enclosing `with` block. Caffe2 programs expect an AssertionError."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stacks: defaultdict[type, list[Any]] = defaultdict(list)
        self.defaults: dict[type, Any] = {}


_state = _PerThread()


class Managed(ContextDecorator):
    """Entering an instance makes it the `current()` of its class and of all its base classes."""

    @overload
    @classmethod
    def current(cls, value: Self | None = None, required: Literal[True] = True) -> Self: ...
    @overload
    @classmethod
    def current(cls, value: Self | None = None, *, required: bool) -> Self | None: ...
    @classmethod
    def current(cls, value: Self | None = None, required: bool = True) -> Self | None:
        """`value` if it is given, or else the innermost instance that was entered."""
        if value is not None:
            if not isinstance(value, cls):
                raise TypeError(f"expected a {cls.__name__}, got {value!r}")
            return value
        stack: list[Self] = _state.stacks[cls]
        if stack:
            return stack[-1]
        return cls._outside_any() if required else None

    @classmethod
    def _outside_any(cls) -> Self:
        raise NoContextError(f"there is no current {cls.__name__}: use `with {cls.__name__}():`")

    def _stacks(self) -> list[list[Any]]:
        return [_state.stacks[base] for base in type(self).__mro__ if issubclass(base, Managed)]

    def __enter__(self) -> Self:
        for stack in self._stacks():
            stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        for stack in self._stacks():
            stack.pop()


class DefaultManaged(Managed):
    """Outside any `with` block, `current()` is an instance that was made without arguments."""

    @classmethod
    def _outside_any(cls) -> Self:
        if cls not in _state.defaults:
            _state.defaults[cls] = cls()
        default: Self = _state.defaults[cls]
        return default
