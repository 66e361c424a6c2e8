"""One requested library: what was asked for, and how far it has come."""

from __future__ import annotations

from lazyops.registry.locks import mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, Literal, TypeVar

    from lazyops.errors import LoadError
    from lazyops.kinds.base import Declaration, Key, Operator
    from lazyops.registry import Registry
    from lazyops.registry.build import Build

    Callback = TypeVar("Callback", bound="Callable[[Library], object]")

# Where a request comes from, in order of precedence.
ORIGINS = ("explicit", "built-in", "declared", "entry point")
EXPLICIT, BUILT_IN, DECLARED, ENTRY_POINT = range(4)


class Library:
    """A file or a Python module that a registry knows. `register` returns it.

    `path` is an absolute path or a module's name, and `error` the reason of a failed state. Once
    it is loaded, `loaded_path` says which build it was, `loaded_for` what needed it, and
    `load_seconds` how long that took.
    """

    state: Literal["pending", "loaded", "failed"] = "pending"
    error: LoadError | None = None
    loaded_path: str | None = None
    loaded_for: str | None = None
    load_seconds: float | None = None

    # Names with an underscore are shared within this package. First the request:
    _requires: tuple[Library, ...] = ()
    _fallbacks: tuple[str, ...] = ()
    _isolate: bool | float = False
    _fetch: Callable[[str], str] | None = None
    _callbacks: tuple[Callable[[Library], object], ...] = ()
    # Then the progress: why each earlier build failed, the build now in hand, and the engines of
    # each name that it offers, once those have been checked against other libraries.
    _build_errors: tuple[LoadError, ...] = ()
    _build: Build | None = None
    _offers: dict[str, list[str]] | None = None

    def __init__(
        self,
        registry: Registry,
        path: str,
        kind: str | None,
        rank: tuple[int, int],
        provides: frozenset[str] | None = frozenset(),
    ) -> None:
        self.path = path
        self._registry = registry
        self._kind = kind
        self._rank = rank
        self._provides = provides
        self._operators: dict[Key, Operator] = {}

    @property
    def kind(self) -> str | None:
        """None while neither the request nor the file has said."""
        return self._build.loadable.kind if self._build else self._kind

    @property
    def origin(self) -> str:
        return ORIGINS[self._rank[0]]

    @property
    def ops(self) -> tuple[str, ...]:
        """The names that it offers, as far as they are known without opening anything."""
        if self._offers is not None:
            return tuple(self._offers)
        return tuple(sorted(name for name in self._provides or () if not name.endswith("*")))

    def describe(self) -> Mapping[Key, Declaration] | None:
        """The `signature` and `doc` of each (name, engine), without loading.

        None if only loading would tell. Raises LoadError for a file that cannot be read, and
        leaves it to a trigger to report that.
        """
        return self._registry._trigger(lambda trigger: trigger.describe(self))

    def load(self) -> Library:
        """Load it now. A failure goes to the handler or, if there is none, is raised."""
        self._registry._trigger(lambda trigger: trigger.load_only(self))
        return self

    def retry(self) -> Library:
        """Forget its failure, and those of the libraries that it requires, and `load` it."""
        from importlib import invalidate_caches

        invalidate_caches()  # A missing module or framework may have been installed since.
        with mutex:
            self._forget_failures()
        return self.load()

    def on_load(self, callback: Callback) -> Callback:
        """Call `callback(library)` once, when it has loaded, which may be now."""
        with mutex:
            if self.state != "loaded":
                self._callbacks += (callback,)
                return callback
        callback(self)
        return callback

    def __reduce__(self) -> tuple[Any, ...]:
        from lazyops.registry.snapshots import reduce_library

        return reduce_library(self)

    def __repr__(self) -> str:
        return f"<Library {self.path!r} {self.state}>"

    def _may_provide(self, name: str) -> bool:
        provides = self._provides
        return provides is None or name in provides or wildcard_for(name) in provides

    def _depends_on(self, other: Library) -> bool:
        return self is other or any(library._depends_on(other) for library in self._requires)

    def _forget_failures(self) -> None:
        for library in self._requires:
            library._forget_failures()
        if self.state == "failed":
            self._build_errors = ()
            self._start_over()
            self.state, self.error = "pending", None

    def _start_over(self) -> None:
        self._registry._note_change(self)
        self._build = self._offers = None


def ranked(libraries: Iterable[Library]) -> list[Library]:
    return sorted(libraries, key=lambda library: library._rank)


def wildcard_for(name: str) -> str:
    """The entry of `provides` that stands for the whole namespace of a name."""
    return name.rpartition("::")[0] + "::*"
