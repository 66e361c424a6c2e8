"""Decides which library provides an operator, and so which to load."""

from __future__ import annotations

from lazyops.errors import LoadError
from lazyops.registry import Namespace
from lazyops.registry.catalog import engines_of
from lazyops.registry.library import BUILT_IN, DECLARED, ENTRY_POINT, EXPLICIT, wildcard_for
from lazyops.registry.loader import Loader
from lazyops.registry.locks import mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

    from lazyops.errors import UnknownOpError
    from lazyops.kinds.base import Key, Operator
    from lazyops.registry import Library

_AFTER_EXPLICIT = BUILT_IN, 0


class Trigger(Loader):
    """One call on a registry.

    A handler, a library's own code or another thread may register at any point. So an answer
    counts only if the registry's generation stayed the same while it was worked out.
    """

    def resolve(self, keys: Collection[Key]) -> dict[Key, Operator | UnknownOpError]:
        while True:
            self._survey_new_requests()
            generation = self.registry.generation
            found = {key: self.find(key) for key in keys}
            if generation == self.registry.generation:
                return {key: found[key] or self.explain_miss(key) for key in keys}

    def find(self, key: Key) -> Operator | None:
        if not (isinstance(key[0], str) and isinstance(key[1], str)):
            raise TypeError(f"an operator's name and engine are strings, got {key!r}")
        while True:
            generation = self.registry.generation
            if operator := self.registry._resolved.get(key):
                return operator
            library, provided = self._choose(key)
            if generation != self.registry.generation:
                continue
            if library and self._can_go_on(library):
                self.load(library, key[0])
            elif library and library.state == "loaded":
                self._load_copies(library, key[0])
                if library._build and library._build.loadable.shares_namespaces:
                    self.load_namespace(key[0].rpartition("::")[0], library.kind)
                operator = _operator_of(library, provided)
                self._remember(self.registry._resolved, key, operator, generation)
                return operator
            else:
                for each in self.registry.libraries():
                    self.reread_if_changed(each)
                if generation == self.registry.generation:
                    return None

    def attribute(self, namespace: Namespace, name: str) -> Operator | Namespace:
        key = namespace._prefix + name, ""
        while True:
            self._survey_new_requests()
            generation = self.registry.generation
            found = self.find(key) if namespace._prefix else self._operator_or_namespace(name)
            with mutex:
                if generation == self.registry.generation:
                    if found:
                        self.registry._filled_namespaces[namespace] = None
                        self._remember(vars(namespace), name, found, generation)
                        return found
                    break
        raise self.explain_miss(key, may_be_namespace=not namespace._prefix)

    def refresh(self) -> None:
        self._discover(ENTRY_POINT)
        generation = None
        while generation != self.registry.generation:
            generation = self.registry.generation
            for library in self.registry.libraries():
                if library._rank[0] != BUILT_IN:
                    self.load(library, "refresh()")
        if self.unreported:
            raise self.unreported.pop(0)

    def load_only(self, library: Library) -> None:
        if library.state == "pending":
            # It may be the duplicate of an earlier request, whichever of the two is loaded first.
            for earlier in self.catalog.unread(None, before=library._rank):
                if self._names_of(earlier):
                    self.survey(earlier, "load()")
            self.load(library, "load()")
        if library.error in self.unreported:
            self._mark_reported(library)
        elif self.registry.handler:
            return
        if library.error:
            raise library.error.with_traceback(None)

    def load_namespace(self, namespace: str, kind: str | None) -> None:
        """Load every library of a kind that promises or offers a name in the namespace."""
        for library in self.catalog.in_namespace(namespace):
            if library.state == "pending" and self.kind_of(library) == kind:
                self.load(library, f"{namespace}::*")

    def list_ops(self, *, keep_unopened: bool = False) -> list[str]:
        """With `keep_unopened`, an explicit request's "namespace::*" is not looked into."""
        self.discover_all()
        names = set(self.registry._declared.ops if self.registry._declared else ())
        for library in self.registry.libraries():
            provides = library._provides
            needs_reading = provides is None or any(name.endswith("*") for name in provides)
            if keep_unopened and provides is not None and library._rank[0] == EXPLICIT:
                needs_reading = False
            if library.state != "failed":
                names.update(self._names_of(library) if needs_reading else library.ops)
        return sorted(names)

    def discover_all(self) -> None:
        self._discover(BUILT_IN)
        self._discover(ENTRY_POINT)

    def _discover(self, origin: int) -> None:
        """Add the libraries of one origin, the first time that they matter."""
        if origin in (BUILT_IN, ENTRY_POINT) and origin not in self.catalog.discovered:
            from lazyops.registry.discovery import discover

            discover(self.registry, self.catalog, origin)

    def _names_of(self, library: Library) -> Collection[str]:
        try:
            declarations = self.describe(library)
        except LoadError:
            return library.ops
        return library.ops if declarations is None else [name for name, _ in declarations]

    def _survey_new_requests(self) -> None:
        generation = None
        while generation != self.registry.generation:
            generation = self.registry.generation
            for library in self.catalog.unread(None, before=_AFTER_EXPLICIT):
                self.survey(library, "learning its operators")

    def _choose(self, key: Key) -> tuple[Library | None, Key]:
        """The library that answers for a key, which may have failed, and its key for that."""
        name, engine = key
        # An entry point's name is a namespace, so it has no say in a name outside any.
        for origin in range(EXPLICIT, (ENTRY_POINT if "::" in name else DECLARED) + 1):
            self._discover(origin)
            self._survey_new_requests()
            self._survey_candidates(name, engine)
            library = self._provider(name, engine)
            if library and library._rank[0] <= origin:
                return library, key
        for other_engine in (engine, "", None):
            if library := self._provider(name, other_engine):
                engines = engines_of(library, name) or [""]
                return library, (name, engines[0] if other_engine is None else other_engine)
        return None, key

    def _survey_candidates(self, name: str, engine: str) -> None:
        """Read the libraries that may offer a name, as far as the first that does."""
        while True:
            unread = self.catalog.unread(
                name, wildcard_for(name), None, count=len(self.unfinished) + 1
            )
            library = next(filter(self._can_go_on, unread), None)
            provider = self._provider(name, engine)
            if not library or (provider and not provider.error and provider._rank < library._rank):
                break
            self.survey(library, name)
        # Promising one name twice is a mistake to report. Sharing a namespace is not.
        for library in self.catalog.unread(name, before=_AFTER_EXPLICIT):
            self.survey(library, name)

    def _provider(self, name: str, engine: str | None) -> Library | None:
        """A failed library gives way to a later one of its own origin, and to no other.

        So a handler can register a replacement, and a built-in never stands in unasked.
        """
        failed = None
        for library in self.catalog.offering(name):
            if engine is None or engine in engines_of(library, name):
                if failed and failed._rank[0] != library._rank[0]:
                    break
                if library.state != "failed":
                    return library
                failed = failed or library
        return failed

    def _load_copies(self, library: Library, name: str) -> None:
        """They are the same library, so they share its state. This runs none of their code."""
        for other in self.catalog.offering(name):
            build = other._build if other.state == "pending" else None
            if build and library._build and build.is_copy_of(library._build):
                self.load(other, name)

    def _operator_or_namespace(self, name: str) -> Operator | Namespace | None:
        if not self.catalog.has_namespace(name) or self.catalog.offering(name):
            if operator := self.find((name, "")):
                return operator
            self._discover(ENTRY_POINT)
        return Namespace(self.registry, f"{name}::") if self.catalog.has_namespace(name) else None

    def _remember(
        self, answers: dict[Any, Any], key: object, value: object, generation: int
    ) -> None:
        with mutex:
            if generation == self.registry.generation and not self.unfinished:
                answers[key] = value

    def explain_miss(self, key: Key, may_be_namespace: bool = False) -> UnknownOpError:
        from lazyops.registry.misses import explain_miss, suspects_for

        suspects = suspects_for(self, key[0])
        for library in suspects:
            self._mark_reported(library)
        return explain_miss(self, key[0], suspects, may_be_namespace)

    def _mark_reported(self, library: Library) -> None:
        """The caller is about to get the library's error, which quotes those that caused it."""
        if library.error in self.unreported:
            self.unreported.remove(library.error)
        if library.error and library.error.reason == "requirement_failed":
            for required in library._requires:
                self._mark_reported(required)


def _operator_of(library: Library, key: Key) -> Operator:
    def reduce() -> tuple[Any, ...]:
        from lazyops.registry.snapshots import reduce_operator

        return reduce_operator(library, key)

    if library._build and key not in library._operators:
        library._operators.setdefault(key, library._build.loadable.operator(key, reduce))
    return library._operators[key]
