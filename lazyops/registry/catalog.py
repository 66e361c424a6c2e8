"""An index from the names of operators to the libraries that provide them, or may."""

from __future__ import annotations

from lazyops.registry.library import ORIGINS, ranked, wildcard_for
from lazyops.registry.locks import mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from lazyops.registry import Library, Registry

    # A set that keeps its order.
    Libraries = dict[Library, None]
    Rank = tuple[int, int]

_LAST = len(ORIGINS), 0


class Catalog:
    """Every answer is in order of precedence, and costs nothing for libraries with other names."""

    def __init__(self, registry: Registry) -> None:
        # Which of the built-in plugins and the entry points have been looked for.
        self.discovered: set[int] = set()
        self._changed = registry._changed
        # These may hold more than is true, so each hit is checked against the library as it is.
        # The unread are listed under each entry of `provides`, or under None without that.
        self._unread: dict[str | None, Libraries] = {}
        self._named: dict[str, Libraries] = {}
        # An unread library's "namespace::*" is in `_unread` alone.
        self._namespaces: dict[str, Libraries] = {}

    def unread(self, *patterns: str | None, before: Rank = _LAST, count: int = -1) -> list[Library]:
        """The libraries, not yet read, with one of these in `provides`. None is for no list.

        With `count`, only that many are sought for each pattern.
        """
        found: list[Library] = []
        with mutex:
            if self._changed:
                self._catch_up()
            for pattern in patterns:
                if pattern in self._unread:
                    found += self._take_unread(pattern, before, count)
        return ranked(dict.fromkeys(found)) if found else found

    def offering(self, name: str) -> list[Library]:
        """Those that have been seen to offer a name, and failed ones that promised to."""
        with mutex:
            if self._changed:
                self._catch_up()
            named = self._named.get(name)
            return ranked(each for each in named if engines_of(each, name)) if named else []

    def has_mention_of(self, names: Iterable[str]) -> bool:
        """False if no library has offered or promised any of them, which is the usual case."""
        with mutex:
            self._catch_up()
            for name in names:
                if (
                    name in self._named
                    or name in self._unread
                    or wildcard_for(name) in self._unread
                ):
                    return True
        return False

    def in_namespace(self, namespace: str) -> list[Library]:
        with mutex:
            self._catch_up()
            promising = self._unread.get(f"{namespace}::*", {})
            return ranked(self._namespaces.get(namespace, {}) | promising)

    def has_namespace(self, namespace: str) -> bool:
        with mutex:
            self._catch_up()
            return namespace in self._namespaces or f"{namespace}::*" in self._unread

    def namespaces(self) -> set[str]:
        with mutex:
            self._catch_up()
            promised = (pattern for pattern in self._unread if pattern and pattern[-1] == "*")
            return {*self._namespaces, *(pattern.removesuffix("::*") for pattern in promised)}

    def _catch_up(self) -> None:
        """Index the libraries that have changed. After Ctrl-C in here, it all happens again."""
        for library in tuple(self._changed):
            if not _is_unread(library):
                self._index_read(library)
                continue
            for pattern in (None,) if library._provides is None else library._provides:
                if pattern in self._unread:
                    self._add_unread(library, pattern)
                else:
                    self._unread[pattern] = {library: None}
                if pattern and pattern[-1] != "*":
                    self._note_namespace(library, pattern)
        self._changed.clear()

    def _index_read(self, library: Library) -> None:
        for pattern in library._provides or ():
            self._note_namespace(library, pattern)
        for name in library.ops if library._offers is None else library._offers:
            self._named.setdefault(name, {})[library] = None
            if "::" in name:
                self._note_namespace(library, name)

    def _add_unread(self, library: Library, pattern: str | None) -> None:
        unread = self._unread[pattern]
        unread.pop(library, None)
        is_in_order = not unread or next(reversed(unread))._rank <= library._rank
        unread[library] = None
        if not is_in_order:
            self._unread[pattern] = dict.fromkeys(ranked(unread))

    def _take_unread(self, pattern: str | None, before: Rank, count: int) -> list[Library]:
        listed = self._unread[pattern]
        unread: list[Library] = []
        stale: list[Library] = []
        for library in listed:
            if not _is_unread(library):
                stale.append(library)
            elif library._rank >= before or len(unread) == count:
                break
            else:
                unread.append(library)
        for library in stale:
            del listed[library]
        if len(stale) > len(listed):
            # Each later walk would step over the gaps that they left.
            self._unread[pattern] = dict.fromkeys(listed)
        return unread

    def _note_namespace(self, library: Library, name: str) -> None:
        if namespace := name.rpartition("::")[0]:
            self._namespaces.setdefault(namespace, {})[library] = None


def engines_of(library: Library, name: str) -> list[str]:
    if library._offers is not None:
        return library._offers.get(name, [])
    return [""] if library.state == "failed" and name in (library._provides or ()) else []


def _is_unread(library: Library) -> bool:
    return library.state == "pending" and library._offers is None
