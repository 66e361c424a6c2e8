"""Makes `torch.ops.namespace.name` a trigger.

torch has no hook for that. So while a promised namespace has libraries that are not loaded, its
object is given a subclass that loads them, and a miss in any namespace looks among the rest. All
that lazyops assumes of `torch.ops` is in this file.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

from lazyops.binary.contents import strings_in
from lazyops.errors import LoadWarning, UnknownOpError
from lazyops.registry import Registry
from lazyops.registry.catalog import in_namespace
from lazyops.registry.loader import peek_kind
from lazyops.registry.table import EXPLICIT
from lazyops.registry.trigger import Trigger

# For each namespace, its registries, and the generation at which each last had nothing to load.
Promised = dict[str, dict[Registry, int | None]]

_OWN_ATTRIBUTES = ("name", "_dir")
# torch probes these all the time, and every library mentions them.
_OWN_NAMESPACES = ("aten", "prim", "prims")


def install(module: Any, promised: Promised, registries: Iterable[Registry]) -> None:
    """`module` is torch._ops. A second call hooks only what is new."""
    holders: Any = getattr(module, "_OpNamespace", None)
    if (original := getattr(holders, "__getattr__", None)) and original.__module__ != __name__:

        def get_missing(holder: Any, name: str) -> Any:
            try:
                return original(holder, name)
            except AttributeError:
                namespace = vars(holder).get("name", _OWN_NAMESPACES[0])
                if name.startswith("__") or name == "origin" or namespace in _OWN_NAMESPACES:
                    raise
                is_probe = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
                is_there = partial(_finds, original, holder, name)
                for registry in registries:
                    registry.trigger(partial(_load_for_miss, namespace, name, is_probe, is_there))
            return original(holder, name)

        holders.__getattr__ = get_missing
    _hook(module, promised)


def _finds(original: Any, holder: Any, name: str) -> bool:
    try:
        return original(holder, name) is not None
    except AttributeError:
        return False


def _load_for_miss(
    namespace: str, name: str, is_probe: bool, is_there: Any, trigger: Trigger
) -> None:
    """First the files that spell out the namespace. A compiler may have cut it up, so then all."""
    whole = f"{namespace}::{name}"
    rows = (
        row for row in trigger.table.rows() if row.origin == EXPLICIT and row.may_provide(whole)
    )
    possible = [row for row in rows if row.offers is None and peek_kind(row) in ("torch", None)]
    marks = {os.fsencode(namespace)}
    for row in possible:
        if row.state == "pending" and (row.provides or strings_in(row.path, marks)):
            trigger.loader.load(row, whole)
    for row in () if is_probe else possible:
        if not is_there():
            trigger.loader.load(row, whole)
    if possible and not is_probe and not is_there():
        _raise_cause(trigger, whole)


def _hook(module: Any, promised: Promised) -> None:
    for namespace, watched in promised.copy().items():
        if not watched:
            continue
        try:
            holder = getattr(module.ops, namespace)
            if "_lazyops_original" not in vars(type(holder)):
                holder.__class__ = _loading_subclass(type(holder), namespace, watched)
            if getattr(module.ops, namespace) is not holder:
                raise TypeError("torch.ops does not keep its namespaces")
        except (AttributeError, TypeError) as error:
            message = (
                f"with this version of torch, torch.ops.{namespace} cannot load its libraries "
                f"({error}): use lazyops.ops.{namespace}, or call lazyops.refresh() first"
            )
            warnings.warn(message, LoadWarning, stacklevel=7)


def _loading_subclass(original: Any, namespace: str, watched: dict[Registry, int | None]) -> type:
    def get_attribute(holder: Any, name: str) -> Any:
        if not name.startswith("__") and name not in _OWN_ATTRIBUTES:
            _load(holder, original, namespace, name, watched)
        return original.__getattribute__(holder, name)

    def get_missing(holder: Any, name: str) -> Any:
        try:
            return original.__getattr__(holder, name)
        except AttributeError:
            if not name.startswith("__"):
                for registry in list(watched):
                    registry.trigger(lambda trigger: _raise_cause(trigger, f"{namespace}::{name}"))
            raise

    members = {"__getattribute__": get_attribute, "__getattr__": get_missing}
    # torch names its operators' modules after this class's.
    inherited = {"__module__": original.__module__, "_lazyops_original": original}
    return type(original.__name__, (original,), members | inherited)


def _load(
    holder: Any, original: Any, namespace: str, name: str, registries: dict[Registry, int | None]
) -> None:
    def load(registry: Registry, trigger: Trigger) -> None:
        def note_settled(_: None) -> None:
            if trigger.loader.unfinished:
                return
            registries[registry] = registry.generation
            rows = in_namespace(registry.table, namespace)
            # After a failure the hook stays, to give the cause.
            if all(row.state == "loaded" for row in rows if registry.view(row).kind == "torch"):
                del registries[registry]
            if not registries:
                holder.__class__ = original

        registry.table.settle(lambda: trigger.load_namespace(namespace, "torch"), note_settled)
        is_there = name in vars(holder) or _finds(original.__getattr__, holder, name)
        if trigger.reports.unreported and not is_there:
            trigger.explain_miss(f"{namespace}::{name}")  # The caller is about to be told.

    for registry, settled_at in list(registries.items()):
        if settled_at != registry.generation:
            registry.trigger(lambda trigger: load(registry, trigger))  # noqa: B023


def _raise_cause(trigger: Trigger, name: str) -> None:
    error: UnknownOpError = trigger.explain_miss(name)
    if error.__cause__:
        raise error
