"""Callbacks that run at each of Caffe2's triggers."""

from __future__ import annotations

from collections.abc import Callable

from lazyops.registry import default_registry

__all__ = ["RegisterLazyImport", "TriggerLazyImport"]

_callbacks: list[Callable[[], object]] = []


def RegisterLazyImport(lazy: Callable[[], object]) -> None:
    _callbacks.append(lazy)


def TriggerLazyImport() -> None:
    """Call the callbacks, then load every library that is still pending."""
    run_callbacks()
    default_registry.refresh()


def run_callbacks() -> None:
    for callback in _callbacks:
        callback()


def trigger() -> None:
    """A trigger that needs no operator in particular."""
    run_callbacks()
    default_registry.resolve(())
