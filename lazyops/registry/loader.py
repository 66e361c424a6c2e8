"""Takes libraries from pending to loaded or failed, and reports each failure once.

Threads do not queue here. Each step may be taken by several at once, and ends by checking, under
the mutex, that the library is still as it was found. Only `Build.load` excludes others.
"""

from __future__ import annotations

import os
import sys

from lazyops.errors import LoadError, LoadWarning, StillLoading, printable
from lazyops.registry import is_switched_on
from lazyops.registry.build import Build, FileChanged
from lazyops.registry.catalog import Catalog, engines_of
from lazyops.registry.library import BUILT_IN, EXPLICIT, wildcard_for
from lazyops.registry.locks import mutex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Self

    from lazyops.kinds.base import Declaration, Key
    from lazyops.registry import Library, Registry

# A file that changes this often in one call is being written, and will not stay whole.
_MAX_REREADS = 5
_INFO, _WARNING = 20, 30


class Loader:
    """The loading that one call does. As a context manager, it warns of what went unreported."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        with mutex:
            self.catalog = registry._catalog = registry._catalog or Catalog(registry)
        self.unreported: list[LoadError] = []
        # Being loaded further up this thread's stack, or by a thread that is waiting for this one.
        self.unfinished: set[Library] = set()
        self._rereads: dict[Library, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for error in self.unreported:
            _warn(error)

    def describe(self, library: Library) -> Mapping[Key, Declaration] | None:
        """What the library would offer. It changes and reports nothing."""
        build = library._build
        if build is None or (not build.is_loaded and build.has_changed()):
            build = self._first_readable_build(library)
        declarations = build.loadable.declarations
        if declarations is None:
            return None
        return {key: each for key, each in declarations.items() if library._may_provide(key[0])}

    def kind_of(self, library: Library) -> str | None:
        """None for a file that cannot be read. It changes and reports nothing."""
        try:
            return library.kind or self._first_readable_build(library).loadable.kind
        except LoadError:
            return None

    def survey(self, library: Library, purpose: str) -> None:
        """Learn what a library offers, by loading it if there is no other way."""
        while self._can_go_on(library) and library._offers is None:
            self._step(library, purpose)

    def load(self, library: Library, purpose: str) -> None:
        while self._can_go_on(library):
            self._step(library, purpose)

    def reread_if_changed(self, library: Library) -> None:
        build = library._build
        if library.state == "pending" and build and not build.is_loaded and build.has_changed():
            self._reread(library, build)

    def _can_go_on(self, library: Library) -> bool:
        return library.state == "pending" and library not in self.unfinished

    def _step(self, library: Library, purpose: str) -> None:
        build = library._build
        if build is None:
            self._open(library)
        elif library._offers is None and build.loadable.declarations is not None:
            self._admit(library, build, purpose)
        else:
            self._run(library, build, purpose)

    def _open(self, library: Library) -> None:
        errors = library._build_errors
        path = (library.path, *library._fallbacks)[len(errors)]
        try:
            if library._fetch and library._kind != "python" and not os.access(path, os.R_OK):
                path = library._fetch(path)
            build = Build(path, library._kind)
        except LoadError as error:
            self._pass_over(library, None, errors, error)
            return
        with mutex:
            if library._build is None and library._build_errors is errors:
                library._build = build

    def _first_readable_build(self, library: Library) -> Build:
        errors = []
        for path in (library.path, *library._fallbacks):
            try:
                return Build(path, library._kind)
            except LoadError as error:
                errors.append(error)
        raise _failure_of_all(library, errors)

    def _admit(self, library: Library, build: Build, purpose: str) -> None:
        """Put the library's operators on offer, unless an earlier request has one of them."""
        offers = build.offers(library._may_provide)
        clash = None
        if library._rank[0] == EXPLICIT and self.catalog.has_mention_of(offers):
            for name in offers:
                for earlier in self.catalog.unread(name, wildcard_for(name), before=library._rank):
                    self.survey(earlier, f"{name}, which it may provide")
            clash = self._find_clash(library, build, offers)
        with mutex:
            if library._build is not build or library._offers is not None:
                return
            self.registry._changed[library] = None
            library._offers = offers
        if clash:
            self._fail(library, build, clash)
        elif build.is_loaded:
            self._finish(library, build, purpose)

    def _find_clash(
        self, library: Library, build: Build, offers: dict[str, list[str]]
    ) -> LoadError | None:
        for name, engines in offers.items() if library._rank[0] == EXPLICIT else ():
            for rival in self.catalog.offering(name):
                if rival._rank >= library._rank:
                    break
                self.reread_if_changed(rival)
                self.survey(rival, f"{name}, which it may provide")
                if rival.state == "failed" or not (rival_build := rival._build):
                    continue
                shared = [engine for engine in engines if engine in engines_of(rival, name)]
                if shared and not build.is_copy_of(rival_build):
                    what = f"{name} with the engine {shared[0]}" if shared[0] else name
                    return LoadError(
                        library.path,
                        "duplicate_op",
                        f"it provides {what}, and so does {rival.path}, which was registered first",
                        "register only one of them, or leave that operator out of `provides`",
                    )
        return None

    def _run(self, library: Library, build: Build, purpose: str) -> None:
        errors = library._build_errors
        # An earlier request may have come back since this one was admitted.
        if clash := self._find_clash(library, build, library._offers or {}):
            self._fail(library, build, clash)
            return
        try:
            if self._load_requirements(library, build):
                build.load(_isolation_of(library))
        except LoadError as error:
            if error is not build.error:
                raise  # From the handler, about a requirement.
            self._pass_over(library, build, errors, error)
        except FileChanged:
            self._reread(library, build)
        except StillLoading:
            self.unfinished.add(library)
        finally:
            # Also on the way out after Ctrl-C, so that the state stays true.
            if build.is_loaded and library._offers is None:
                self._admit(library, build, purpose)
            elif build.is_loaded:
                self._finish(library, build, purpose)

    def _load_requirements(self, library: Library, build: Build) -> bool:
        for required in library._requires:
            self.load(required, f"{library.path}, which requires it")
            if cause := required.error:
                message = f"it requires {required.path}, which failed to load: {cause.detail}"
                error = LoadError(library.path, "requirement_failed", message, cause.hint)
                error.__cause__ = cause
                self._fail(library, build, error)
                return False
            if required.state != "loaded":
                raise StillLoading
        return True

    def _reread(self, library: Library, build: Build) -> None:
        self._rereads[library] = self._rereads.get(library, 0) + 1
        if self._rereads[library] > _MAX_REREADS:
            hint = "write it under another name and rename it into place, then call retry()"
            error = LoadError(library.path, "changing", "it keeps changing while it is read", hint)
            self._fail(library, build, error)
            return
        with mutex:
            if library._build is build and library.state == "pending":
                library._start_over()
        _log(_INFO, "changed", library, "%s has changed, and is read again")

    def _pass_over(
        self,
        library: Library,
        build: Build | None,
        earlier: tuple[LoadError, ...],
        error: LoadError,
    ) -> None:
        """Go on to the next fallback or, without one, fail."""
        _release_frames(error)
        if len(earlier) == len(library._fallbacks):
            self._fail(library, build, _failure_of_all(library, [*earlier, error]))
            return
        with mutex:
            if library._build is not build or library._build_errors is not earlier:
                return
            library._start_over()
            library._build_errors = (*earlier, error)
        _log(_INFO, "fallback", library, "%s: trying its next build: %s", printable(error.detail))

    def _finish(self, library: Library, build: Build, purpose: str) -> None:
        with mutex:
            if library._build is not build or library.state != "pending":
                return
            library.loaded_path = build.loadable.path
            library.loaded_for, library.load_seconds = purpose, build.seconds
            callbacks, library._callbacks = library._callbacks, ()
            library.state = "loaded"
        _log(_INFO, "loaded", library, "loaded %s in %.1f ms, for %s", build.seconds * 1e3, purpose)
        _call_each(callbacks, library)

    def _fail(self, library: Library, build: Build | None, error: LoadError) -> None:
        with mutex:
            if library._build is not build or library.state != "pending":
                return
            self.registry._changed[library] = None
            library.error, library.state = error, "failed"
            self.unreported.append(error)
        _log(_WARNING, "failed", library, "%s failed to load: %s", printable(error.detail))
        if handler := self.registry.handler:
            self.unreported.remove(error)
            try:
                raise error
            except LoadError:
                handler(error)
            _release_frames(error)


def _isolation_of(library: Library) -> bool | float:
    return library._isolate or (library._rank[0] != BUILT_IN and is_switched_on(b"LAZYOPS_ISOLATE"))


def _release_frames(error: LoadError) -> None:
    """The error is kept for long, and its traceback would keep the locals of every caller."""
    error.__traceback__ = error.__context__ = None


def _failure_of_all(library: Library, errors: list[LoadError]) -> LoadError:
    first = errors[0]
    if len(errors) == 1:
        first.library = library.path  # It may have been fetched to another.
        return first
    causes = "; ".join(f"({n}) {each.library}: {each.detail}" for n, each in enumerate(errors, 1))
    message = f"none of its {len(errors)} builds loads: {causes}"
    error = LoadError(library.path, first.reason, message, first.hint)
    error.__cause__ = ExceptionGroup("why each build failed", errors)
    return error


def _call_each(callbacks: tuple[Callable[[Library], object], ...], library: Library) -> None:
    """One that raises does not cost the others their only call."""
    for position, callback in enumerate(callbacks, 1):
        try:
            callback(library)
        except BaseException:
            _call_each(callbacks[position:], library)
            raise


def _log(level: int, event: str, library: Library, message: str, *values: object) -> None:
    # A program that has not imported logging has no handlers, and should not pay for the import.
    if "logging" not in sys.modules:
        return
    import logging

    logger = logging.getLogger("lazyops")
    if logger.hasHandlers():
        extra = {"event": event, "library": library.path}
        logger.log(level, message, printable(library.path), *values, extra=extra)


def _warn(error: LoadError) -> None:
    """Warn at the line of the program that called into lazyops."""
    import warnings

    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "lazyops":
        frame = frame.f_back
    # Without a registry of past warnings, so that a failure after retry() is shown too.
    module = frame.f_globals.get("__name__", "<string>")
    warnings.warn_explicit(
        str(error), LoadWarning, frame.f_code.co_filename, frame.f_lineno, module
    )
