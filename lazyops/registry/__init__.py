"""Holds requests for libraries, and loads them when their operators are needed.

This module and those that it imports only record. All else is imported by the first trigger.
"""

from __future__ import annotations

import os
from posix import environ

from lazyops._native.dl import file_id
from lazyops.errors import UnknownOpError
from lazyops.registry.library import EXPLICIT, Library, ranked
from lazyops.registry.locks import as_trigger, mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from contextlib import AbstractContextManager
    from types import ModuleType
    from typing import Any, TypeVar

    from lazyops.errors import LoadError
    from lazyops.kinds.base import Key, Operator
    from lazyops.registry.catalog import Catalog
    from lazyops.registry.snapshots import Snapshot
    from lazyops.registry.trigger import Trigger

    Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
    Handler = Callable[[LoadError], object]
    Result = TypeVar("Result")
else:
    ModuleType = type(os)

__all__ = ["Library", "Registry", "default_registry"]

_OFF = (b"", b"0", b"false", b"no", b"off")


class Registry:
    """Requests for libraries, the operators that they have yielded, and an error handler."""

    def __init__(self) -> None:
        self.ops = Namespace(self, "")
        self.handler: Handler | None = None
        # Changes whenever a lookup could give another answer, or has a load to do.
        self.generation = 0
        self._libraries: dict[str, Library] = {}  # Under every path that was given for each.
        self._inodes: dict[bytes, Library] = {}
        self._num_ranked = 0
        self._changed: dict[Library, None] = {}  # What the catalog has not seen yet.
        self._catalog: Catalog | None = None
        self._declared: Library | None = None  # See declared.py.
        # The answers of this generation.
        self._resolved: dict[Key, Operator] = {}
        self._filled_namespaces: dict[Namespace, None] = {}

    def register(
        self,
        path: Path,
        *,
        provides: str | Iterable[str] | None = None,
        kind: str | None = None,
        requires: Path | Library | Iterable[Path | Library] = (),
        fallbacks: Path | Iterable[Path] = (),
        isolate: bool | float = False,
    ) -> Library:
        """Ask for a shared library, without opening it. Asking again adds to the request.

        `provides` lists what it offers, as names or "namespace::*", and keeps it unopened until
        one of them is needed. `requires` are loaded first. `fallbacks` are other builds, tried in
        order. `isolate` tries it in a child process first; a number is the limit in seconds.
        """
        if kind is not None:
            _check_kind(kind)
        if isolate and not (isinstance(isolate, (int, float)) and isolate > 0):
            raise ValueError(f"isolate is True, False or a number of seconds, got {isolate!r}")
        path = _absolute(path)
        names = None if provides is None else _checked_names(provides)
        builds = tuple(map(_absolute, _listed(fallbacks))) if fallbacks else ()
        needed = self._requirements(path, _listed(requires)) if requires else ()
        library = self._add(path, kind, names, needed, builds, isolate)
        return library.load() if is_switched_on(b"LAZYOPS_EAGER") else library

    def register_module(self, name: str, *, provides: str | Iterable[str] | None = None) -> Library:
        """Ask for a Python module that declares operators with `op`, without importing it."""
        if not isinstance(name, str):
            raise TypeError(f"register_module takes the name of a module, got {name!r}")
        if "/" in name or "" in name.split("."):
            raise ValueError(f"{name!r} is not the name of a module, like 'acme.ops'")
        library = self._add(name, "python", None if provides is None else _checked_names(provides))
        return library.load() if is_switched_on(b"LAZYOPS_EAGER") else library

    def lookup(self, name: str, engine: str | None = None) -> Operator:
        """The operator, loaded if need be. An engine that it lacks gives way to the default."""
        key = name, engine or ""
        if operator := self._resolved.get(key):
            return operator
        found = self.resolve([key])[key]
        if isinstance(found, UnknownOpError):
            raise found
        return found

    def has_op(self, name: str, engine: str | None = None) -> bool:
        """Whether `lookup` would succeed. It loads the provider to find out."""
        key = name, engine or ""
        return key in self._resolved or self._trigger(lambda t: t.find(key) is not None)

    def resolve(self, keys: Iterable[Key]) -> dict[Key, Operator | UnknownOpError]:
        """Look up many (name, engine or "") in one trigger, as creating a net does."""
        wanted = dict.fromkeys(keys)
        if self._resolved:
            try:
                return {key: self._resolved[key] for key in wanted}
            except KeyError:
                pass
        return self._trigger(lambda trigger: trigger.resolve(wanted))

    def refresh(self) -> None:
        """Load every pending request, entry points included. Built-in plugins stay on demand."""
        self._trigger(lambda trigger: trigger.refresh())

    def list_ops(self) -> list[str]:
        """The names on offer, loaded or not. It reads manifests and loads nothing."""
        return self._trigger(lambda trigger: trigger.list_ops())

    def libraries(self, *, installed: bool = False) -> list[Library]:
        """Those known so far, by precedence. `installed` looks for built-ins and entry points."""
        if installed:
            self._trigger(lambda trigger: trigger.discover_all())
        with mutex:
            return ranked(dict.fromkeys(self._libraries.values()))

    def set_error_handler(self, handler: Handler | None) -> Handler | None:
        """Have each LoadError passed to `handler`, or to none. Returns the previous handler."""
        if handler is not None and not callable(handler):
            raise TypeError(f"an error handler is a function or None, got {handler!r}")
        with mutex:
            previous, self.handler = self.handler, handler
        return previous

    def error_handler(self, handler: Handler | None) -> AbstractContextManager[None]:
        """Set the handler, for all threads, until the end of a `with` block."""
        return _HandlerSwap(self, handler)

    def snapshot(self, ops: Iterable[str] | None = None, *, describe: bool = False) -> Snapshot:
        """The explicit requests, or those that may provide `ops`, as a value that pickles.

        `describe` fills in `provides` from the manifests, so that whoever restores the snapshot
        opens only the files that they use.
        """
        from lazyops.registry.snapshots import take_snapshot

        return take_snapshot(self, None if ops is None else _listed(ops), describe)

    def __reduce__(self) -> tuple[Any, ...]:
        from lazyops.registry.snapshots import restore_registry

        return restore_registry, (self.snapshot(), self is default_registry)

    def __repr__(self) -> str:
        return f"<Registry of {len(self.libraries())} libraries>"

    # The rest is shared within this package.

    def _trigger(self, work: Callable[[Trigger], Result]) -> Result:
        def run() -> Result:
            from lazyops.registry.trigger import Trigger

            with Trigger(self) as trigger:
                return work(trigger)

        return as_trigger(run)

    def _requirements(self, path: str, requires: list[Path | Library]) -> tuple[Library, ...]:
        """Adds none of them unless all are valid."""
        checked = [each if isinstance(each, Library) else _absolute(each) for each in requires]
        for each in checked:
            if each == path:
                raise ValueError(f"{path} would require itself")
            if isinstance(each, Library) and each._registry is not self:
                raise ValueError(f"{each.path} is required, but belongs to another registry")
        return tuple(
            self._add(each, None, frozenset()) if isinstance(each, str) else each
            for each in checked
        )

    def _add(
        self,
        path: str,
        kind: str | None,
        provides: frozenset[str] | None,
        requires: tuple[Library, ...] = (),
        fallbacks: tuple[str, ...] = (),
        isolate: bool | float = False,
        origin: int = EXPLICIT,
    ) -> Library:
        inode = None if kind == "python" else file_id(path)
        with mutex:
            library = self._libraries.get(path)
            if library is None and inode in self._inodes:
                # A deleted file's inode may have gone to another.
                namesake = self._inodes[inode]
                library = namesake if file_id(namesake.path) == inode else None
            if library is None:
                library = Library(self, path, kind, self._next_rank(origin), provides)
                if requires or fallbacks or isolate:
                    self._extend(library, kind, provides, requires, fallbacks, isolate, origin)
                self._note_change(library)
            else:
                self._extend(library, kind, provides, requires, fallbacks, isolate, origin)
            self._libraries[path] = library
            if inode:
                self._inodes[inode] = library
        if library._kind == "torch" and provides:
            from lazyops.registry.torch_ops import watch

            watch(self, {name.rpartition("::")[0] for name in provides} - {""})
        return library

    def _extend(
        self,
        library: Library,
        kind: str | None,
        provides: frozenset[str] | None,
        requires: tuple[Library, ...],
        fallbacks: tuple[str, ...],
        isolate: bool | float,
        origin: int,
    ) -> None:
        if kind and library._kind not in (None, kind):
            raise ValueError(f"{library.path} is registered as {library._kind}, not as {kind}")
        for required in requires:
            if required._depends_on(library):
                raise ValueError(f"{library.path} would require itself, through {required.path}")
        library._requires = tuple(dict.fromkeys(library._requires + requires))
        library._fallbacks = tuple(dict.fromkeys(library._fallbacks + fallbacks))
        if isolate and (isolate is not True or not library._isolate):
            library._isolate = isolate
        before = library._kind, library._provides, library._rank
        library._kind = kind or library._kind
        if library._provides is not None:
            library._provides = None if provides is None else library._provides | provides
        if origin < library._rank[0]:
            library._rank = self._next_rank(origin)
        if before != (library._kind, library._provides, library._rank):
            self._note_change(library)
            if library.state == "pending":
                library._start_over()
            elif library._build and library._offers is not None:
                library._offers = library._build.offers(library._may_provide)

    def _next_rank(self, origin: int) -> tuple[int, int]:
        self._num_ranked += 1
        return origin, self._num_ranked

    def _note_change(self, library: Library) -> None:
        """Make the next lookup a trigger, which will see to this library. Needs the mutex."""
        self.generation += 1
        if self._resolved or self._filled_namespaces:
            self._resolved.clear()
            for namespace in self._filled_namespaces:
                namespace._forget()
            self._filled_namespaces.clear()
        self._changed[library] = None


class Namespace(ModuleType):
    """Operators as attributes: `ops.Add`, `ops.acme.Scale`.

    It is a module because torch.compile asks a module for an attribute, and with any other object
    would try to trace the loading.
    """

    __slots__ = ("_prefix", "_registry")

    def __init__(self, registry: Registry, prefix: str) -> None:
        self._registry = registry
        self._prefix = prefix
        # The dictionary holds this and the answers. On the class, it would slow each hit too.
        vars(self)["__getattr__"] = self._find

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _forget(self) -> None:
        for name in vars(self).keys() - {"__getattr__"}:
            del vars(self)[name]

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return f"lazyops.ops.{self._prefix}".rstrip(".:")

    def _find(self, name: str) -> Any:
        # inspect, pickle and notebooks probe for such names.
        if name.startswith("_"):
            raise AttributeError(name)
        return self._registry._trigger(lambda trigger: trigger.attribute(self, name))

    def __dir__(self) -> list[str]:
        names = (name for name in self._registry.list_ops() if name.startswith(self._prefix))
        return sorted({name.removeprefix(self._prefix).partition("::")[0] for name in names})

    def __reduce__(self) -> tuple[Any, ...]:
        return Namespace, (self._registry, self._prefix)

    def __repr__(self) -> str:
        return f"<operators {self._prefix}*>"


class _HandlerSwap:
    def __init__(self, registry: Registry, handler: Handler | None) -> None:
        self._registry = registry
        self._handler = handler

    def __enter__(self) -> None:
        self._previous = self._registry.set_error_handler(self._handler)

    def __exit__(self, *exception: object) -> None:
        self._registry.set_error_handler(self._previous)


def is_switched_on(variable: bytes) -> bool:
    # This is the dictionary behind os.environ, which raises and catches twice for a missing name.
    return variable in environ and environ[variable].lower() not in _OFF


def _listed(items: Any) -> list[Any]:
    is_one = isinstance(items, (str, bytes, Library)) or hasattr(items, "__fspath__")
    return [items] if is_one else list(items)


def _absolute(path: Path) -> str:
    text = path if type(path) is str else os.fsdecode(path)
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    if text[0] != "/":
        text = f"{os.getcwd()}/{text}"
    if "/." not in text and "//" not in text:
        return text
    if "/../" in text:
        # After a symbolic link, ".." is not the folder that it seems to be.
        folder, _, rest = text.rpartition("/../")
        text = os.path.join(os.path.realpath(f"{folder}/.."), rest.lstrip("/"))
    return os.path.normpath(text)


def _checked_names(provides: str | Iterable[str]) -> frozenset[str]:
    names = frozenset([provides] if isinstance(provides, (str, bytes)) else provides)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"provides takes names of operators, got {name!r}")
        namespace, separator, last = name.rpartition("::")
        is_namespace = namespace.isidentifier() or _is_onnx_domain(namespace)
        is_in_namespace = is_namespace and (last == "*" or last.isidentifier())
        if not (is_in_namespace if separator else last.isidentifier()):
            raise ValueError(f"{name!r} is not like 'Name', 'namespace::Name' or 'namespace::*'")
    return names


def _is_onnx_domain(text: str) -> bool:
    """Such as ai.onnx.contrib."""
    return text.replace(".", "_").replace("-", "_").isidentifier()


def _check_kind(kind: str) -> None:
    from lazyops.kinds import CLASS_NAMES

    if kind == "python":
        raise ValueError("a Python module is registered by its name, with register_module")
    if kind not in CLASS_NAMES:
        kinds = ", ".join(name for name in CLASS_NAMES if name != "python")
        raise ValueError(f"{kind!r} is not a kind of library (those are: {kinds})")


default_registry = Registry()
