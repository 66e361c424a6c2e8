"""Loads one file or module, at most once in the process."""

from __future__ import annotations

import time
from _thread import _local

from lazyops._native import dl
from lazyops.binary.elf import identity_at
from lazyops.errors import LoadError, StillLoading
from lazyops.kinds import open_library
from lazyops.registry.locks import FILES, with_claim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Files up to this size are told apart by a hash. Larger ones are compared whole, if a hash of
# their headers does not tell.
_HASHED_BYTES = 256 << 10
_HEADER_BYTES = 4096

# Every file loaded so far, by any registry, under the hash of its start.
_loaded_files: dict[int, list[Build]] = {}
_this_thread = _local()


class FileChanged(Exception):
    """The file is no longer the one that was read."""


class Build:
    """One of a library's files, or its module, which has been read. Raises LoadError."""

    def __init__(self, path: str, kind: str | None) -> None:
        self.path = path
        self.is_file = kind != "python"
        self.loadable = open_library(path, kind)
        self.identity = self.loadable.identity
        self.is_loaded = False
        self.seconds = 0.0
        self.error: LoadError | None = None
        self._hash: int | None = None

    def offers(self, is_wanted: Callable[[str], bool]) -> dict[str, list[str]]:
        """The engines of each name that it declares."""
        engines: dict[str, list[str]] = {}
        for name, engine in self.loadable.declarations or ():
            if is_wanted(name):
                engines.setdefault(name, []).append(engine)
        return engines

    def has_changed(self) -> bool:
        return self.is_file and identity_at(self.path) != self.identity

    def is_copy_of(self, other: Build) -> bool:
        """Whether the files have the same bytes. A small one may be gone since it was loaded."""
        if not (self.identity and other.identity) or self.identity[2] != other.identity[2]:
            return False
        if self.identity[:4] == other.identity[:4]:
            return True
        if self._hash_of_start() != other._hash_of_start():
            return False
        if self.identity[2] <= _HASHED_BYTES:
            return True
        from lazyops.binary.contents import have_same_bytes

        # A new link or mode moves the ctime, and leaves the bytes as they were.
        is_intact = (identity_at(other.path) or ())[:4] == other.identity[:4]
        return is_intact and have_same_bytes(self.path, other.path)

    def _hash_of_start(self) -> int:
        if self._hash is None:
            size = self.identity[2] if self.identity else 0
            try:
                with open(self.path, "rb") as file:
                    self._hash = hash(file.read(size if size <= _HASHED_BYTES else _HEADER_BYTES))
            except OSError:
                return id(self)
        return self._hash

    def load(self, isolate: bool | float) -> None:
        """All threads get the one outcome. Also raises FileChanged and StillLoading."""
        loading = loading_here()
        if self.path in loading:
            raise StillLoading
        try:
            _this_thread.loading = (*loading, self.path)
            with_claim(f"library {self.path}", lambda: self._load_once(isolate))
        finally:
            _this_thread.loading = loading

    def _load_once(self, isolate: bool | float) -> None:
        if self.error:
            raise self.error
        if self.is_loaded:
            return
        started = time.perf_counter()
        try:
            self.loadable.prepare()
            if self.is_file:
                with_claim(FILES, lambda: self._load_file(isolate))
            else:
                self.loadable.load()
                self.is_loaded = True
        except LoadError as error:
            self.error = error
            raise
        finally:
            self.seconds = time.perf_counter() - started

    def _load_file(self, isolate: bool | float) -> None:
        self._require_unchanged()
        alike = _loaded_files.setdefault(self._hash_of_start(), [])
        for original in alike:
            if original.loadable.kind == self.loadable.kind and self.is_copy_of(original):
                self.loadable, self.is_loaded = original.loadable, True
                return
        self.loadable.check()
        if isolate or self.loadable.suspicion:
            self._pass_trial(isolate or True)
        self._require_unchanged()
        try:
            self._run_constructors(alike)
        except KeyboardInterrupt:
            # Python raises this once dlopen has returned, and the library is there to stay.
            if not self.is_loaded and dl.is_loaded(self.path):
                self._run_constructors(alike)
            raise

    def _pass_trial(self, isolate: bool | float) -> None:
        from lazyops.registry.isolation import require_trial

        try:
            require_trial(self.path, self.loadable.kind, isolate)
        except LoadError as error:
            if self.loadable.suspicion and error.reason == "init_crash":
                raise self.loadable.suspicion from error
            raise

    def _run_constructors(self, alike: list[Build]) -> None:
        self.loadable.load()
        alike.append(self)
        self.is_loaded = True

    def _require_unchanged(self) -> None:
        if self.has_changed():
            raise FileChanged


def loading_here() -> tuple[str, ...]:
    """The paths and modules that this thread is in the middle of loading."""
    return getattr(_this_thread, "loading", ())
