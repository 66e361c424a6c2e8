"""Makes `torch.ops.namespace.name` a trigger.

torch has no hook for that. So while a namespace has libraries that are not loaded, its object is
given a subclass that loads them. All that lazyops assumes of `torch.ops` is in this file.
"""

from __future__ import annotations

import sys

from lazyops.errors import LoadWarning, UnknownOpError
from lazyops.registry.locks import mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from lazyops.registry import Registry
    from lazyops.registry.trigger import Trigger

_MODULE = "torch._ops"
_OWN_ATTRIBUTES = ("name", "_dir")

# For each namespace, its registries, and the generation at which each last had nothing to load.
_watched: dict[str, dict[Registry, int | None]] = {}


def watch(registry: Registry, namespaces: Iterable[str]) -> None:
    """Imports nothing: before torch is there, it waits for it."""
    with mutex:
        for namespace in namespaces:
            _watched.setdefault(namespace, {})[registry] = None
        if _MODULE not in sys.modules and _AfterImport not in sys.meta_path:
            sys.meta_path.insert(0, _AfterImport)
    if sys.modules.get(_MODULE):
        __import__(_MODULE)  # Waits, if another thread is importing it.
        _hook(sys.modules[_MODULE], namespaces)


class _AfterImport:
    """A finder that finds nothing itself, but learns when torch has made `ops`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        others = (finder for finder in sys.meta_path if finder is not _AfterImport)
        # Python 3.11 still allows finders that have only find_module.
        specs = (
            each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec:
            spec.loader = _HookingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _HookingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        # A new list, since other threads may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _AfterImport]
        _hook(module, list(_watched))


def _hook(module: Any, namespaces: Iterable[str]) -> None:
    for namespace in namespaces:
        try:
            holder = getattr(module.ops, namespace)
            if "_lazyops_original" not in vars(type(holder)):
                holder.__class__ = _loading_subclass(type(holder), namespace)
            if getattr(module.ops, namespace) is not holder:
                raise TypeError("torch.ops does not keep its namespaces")
        except (AttributeError, TypeError) as error:
            import warnings

            message = (
                f"with this version of torch, torch.ops.{namespace} cannot load its libraries "
                f"({error}): use lazyops.ops.{namespace}, or call lazyops.refresh() first"
            )
            warnings.warn(message, LoadWarning, stacklevel=5)


def _loading_subclass(original: Any, namespace: str) -> type:
    def get_attribute(holder: Any, name: str) -> Any:
        if not name.startswith("__") and name not in _OWN_ATTRIBUTES:
            _load(holder, original, namespace, name)
        return original.__getattribute__(holder, name)

    def get_missing(holder: Any, name: str) -> Any:
        try:
            return original.__getattr__(holder, name)
        except AttributeError:
            if not name.startswith("__"):
                for registry in list(_watched.get(namespace, ())):
                    registry.trigger(lambda trigger: _raise_cause(trigger, f"{namespace}::{name}"))
            raise

    members = {"__getattribute__": get_attribute, "__getattr__": get_missing}
    # torch names its operators' modules after this class's.
    inherited = {"__module__": original.__module__, "_lazyops_original": original}
    return type(original.__name__, (original,), members | inherited)


def _load(holder: Any, original: type, namespace: str, name: str) -> None:
    from lazyops.registry.catalog import in_namespace

    def load(registry: Registry, trigger: Trigger) -> None:
        def note_settled(_: None) -> None:
            if trigger.loader.unfinished:
                return
            registries = _watched[namespace]
            registries[registry] = registry.generation
            rows = in_namespace(registry.table, namespace)
            # After a failure the hook stays, to give the cause.
            if all(row.state == "loaded" for row in rows if registry.view(row).kind == "torch"):
                del registries[registry]
            if not registries:
                holder.__class__ = original

        registry.table.settle(lambda: trigger.load_namespace(namespace, "torch"), note_settled)
        if trigger.reports.unreported and not _has_operator(holder, original, name):
            trigger.explain_miss(f"{namespace}::{name}")  # The caller is about to be told.

    for registry, settled_at in list(_watched[namespace].items()):
        if settled_at != registry.generation:
            registry.trigger(lambda trigger: load(registry, trigger))  # noqa: B023


def _has_operator(holder: Any, original: Any, name: str) -> bool:
    try:
        return name in vars(holder) or original.__getattr__(holder, name) is not None
    except AttributeError:
        return False


def _raise_cause(trigger: Trigger, name: str) -> None:
    error: UnknownOpError = trigger.explain_miss(name)
    if error.__cause__:
        raise error
