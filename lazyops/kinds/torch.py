"""PyTorch libraries, whose constructors register operators with torch's dispatcher."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from lazyops._native import dl
from lazyops.binary.contents import have_same_bytes, strings_in
from lazyops.errors import LoadError
from lazyops.kinds.framework import Declared, FrameworkLibrary, make_picklable
from lazyops.kinds.native import dlopen

if TYPE_CHECKING:
    from lazyops.kinds.base import Key, Operator, Reduce


class TorchLibrary(FrameworkLibrary):
    kind = "torch"
    title = "PyTorch"
    distribution = "torch"
    # torch keeps the overloads that an operator has when it is first looked up.
    shares_namespaces = True

    _before: set[str] | None = None

    def check(self) -> None:
        super().check()
        if not self._is_there() and (namespaces := self._namespaces_at_risk()):
            self.suspicion = LoadError(
                self.path,
                "duplicate_op",
                f"it would abort the process: another library has already registered "
                f"{' or '.join(namespaces)} with torch",
                "load one build of it only; one that adds to a namespace needs "
                "TORCH_LIBRARY_FRAGMENT",
            )

    def load(self) -> None:
        if self._before is None and self._is_there():
            overloads = self._overloads_in_file()
            self._declare({_operator_name(overload) for overload in overloads})
            return
        if self._before is None:
            self._before = self._overloads()
        try:
            # The dispatcher must not change under a thread that is starting a call.
            dlopen(self.path, keep_gil=True)
        except LoadError as error:
            if error.reason == "undefined_symbol" and re.search(
                r"\b(at|c10|torch)::|torch_", error.detail
            ):
                error.hint = self.rebuild_hint()
            raise
        self.framework.ops.loaded_libraries.add(os.path.realpath(self.path))
        added = set(map(_operator_name, self._overloads() - self._before))
        extended = added & set(map(_operator_name, self._before))
        self._refresh_overloads(extended)
        self._declare(added - extended)

    def operator(self, key: Key, reduce: Reduce) -> Operator:
        namespace, _, name = key[0].partition("::")
        packet: Operator = getattr(getattr(self.framework.ops, namespace), name)
        make_picklable(packet, reduce)
        return packet

    def _declare(self, names: set[str]) -> None:
        schemas_of = self.framework._C._jit_get_schemas_for_operator
        self.declarations = {
            (name, ""): Declared("; ".join(map(str, schemas_of(name))) or name)
            for name in sorted(names)
        }

    def _refresh_overloads(self, names: set[str]) -> None:
        for namespace, _, name in (name.partition("::") for name in names):
            if packet := vars(getattr(self.framework.ops, namespace)).get(name):
                self.framework._ops._refresh_packet(packet)

    def _is_there(self) -> bool:
        """Whether someone else, such as torch, has loaded this file or a copy of it."""
        size = _size_of(self.path)
        return dl.is_loaded(self.path) or any(
            _size_of(other) == size and have_same_bytes(self.path, other)
            for other, _ in dl.loaded_libraries()
        )

    def _overloads(self) -> set[str]:
        return set(self.framework._C._dispatch_get_all_op_names())

    def _source_of(self, overload: str) -> str | None:
        """The file whose code declared it, where torch has kept that."""
        found = re.search(
            r"^debug: registered at (.*):\d+$", self.framework._C._dispatch_dump(overload), re.M
        )
        return found[1] if found else None

    def _foreign_overloads(self) -> dict[str, str | None]:
        """Those that compiled code other than torch's own has declared, with their sources."""
        own_sources = re.split("/(?:build/)?aten/", self._source_of("aten::relu") or "")[0] + "/"
        overloads = (
            name for name in self._overloads() if not name.startswith(("aten::", "prims::"))
        )
        sources = {name: self._source_of(name) for name in overloads}
        return {
            name: source
            for name, source in sources.items()
            if not (source and (source.startswith(own_sources) or source.endswith(".py")))
        }

    def _namespaces_at_risk(self) -> list[str]:
        """Those that others have declared and this file names, if only to add to them."""
        marks = {}
        for overload, source in self._foreign_overloads().items():
            namespace = overload.partition("::")[0]
            # RegisterOperators, which records no source, spells out whole names.
            marks[os.fsencode(f"{namespace}\0" if source else _operator_name(overload))] = namespace
        return sorted({marks[mark] for mark in strings_in(self.path, set(marks))})

    def _overloads_in_file(self) -> list[str]:
        """Too late to watch its constructors, so look for each operator's name and source in it."""
        marks = {
            overload: {
                *map(os.fsencode, _operator_name(overload).split("::")),
                os.fsencode(source or _operator_name(overload)),
            }
            for overload, source in self._foreign_overloads().items()
        }
        found = strings_in(self.path, set().union(*marks.values()))
        return [overload for overload, needed in marks.items() if needed <= found]


def _operator_name(overload: str) -> str:
    return overload.partition(".")[0]


def _size_of(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except OSError:
        return None
