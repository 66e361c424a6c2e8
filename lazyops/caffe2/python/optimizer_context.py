"""Sets `Parameter.optimizer` for the parameters that are made inside a `with` block."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

__all__ = ["DEFAULT_OPTIM", "OptimizerContext", "UseOptimizer"]

DEFAULT_OPTIM = "DEFAULT"


class OptimizerContext:
    def __init__(self, by_tag: Mapping[str, Any] | None = None) -> None:
        self._by_tag = dict(by_tag or {})

    @staticmethod
    def current() -> OptimizerContext:
        return _current.get(OptimizerContext())

    def has_optimizer(self, name: str) -> bool:
        return name in self._by_tag

    def get_optimizer(self, name: str) -> Any:
        return self._by_tag[name]


_current: ContextVar[OptimizerContext] = ContextVar("optimizer_context")


@contextmanager
def UseOptimizer(modifier_or_dict: Any) -> Iterator[None]:
    """Takes an optimizer, or a dict of them by tag: "WEIGHT", "BIAS" or "DEFAULT"."""
    is_dict = isinstance(modifier_or_dict, Mapping)
    by_tag = modifier_or_dict if is_dict else {DEFAULT_OPTIM: modifier_or_dict}
    token = _current.set(OptimizerContext({**OptimizerContext.current()._by_tag, **by_tag}))
    try:
        yield
    finally:
        _current.reset(token)
