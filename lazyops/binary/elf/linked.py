"""A library as the system loader links it: what it needs, and where it looks."""

from __future__ import annotations

import os

from lazyops.binary.elf import ElfFile
from lazyops.binary.elf.dynamic import DF_1_NODEFLIB, DT_VERSYM, Dynamic
from lazyops.binary.elf.structure import check_structure
from lazyops.binary.elf.versions import needed_versions
from lazyops.errors import LoadError, excerpt


class Linked:
    """A sound library, and the `user` that needs it by `name`. Raises LoadError if it is not."""

    def __init__(self, elf: ElfFile, name: str = "", user: Linked | None = None) -> None:
        dynamic = Dynamic(elf)
        check_structure(dynamic)
        self.path = elf.path
        self.folder = os.path.dirname(elf.path) or "."
        self.inode = elf.identity[:2]
        self.name = name
        self.user = user
        self.soname = dynamic.soname
        self.needed = dynamic.needed
        self.rpath = dynamic.rpath
        self.runpath = dynamic.runpath
        self.uses_system_folders = not dynamic.has_flag_1(DF_1_NODEFLIB)
        self.needed_versions = needed_versions(dynamic)
        self.has_versions = DT_VERSYM in dynamic.values
        # False where the loader might choose another file for this name or one above it.
        self.is_sure = True

    def chain(self) -> list[Linked]:
        """From the library that was asked for down to this one."""
        chain = [self]
        while chain[-1].user is not None:
            chain.append(chain[-1].user)
        return chain[::-1]

    def needs(self, what: str) -> str:
        """The start of a message, such as "it needs libleaf.so (through libmiddle.so)"."""
        through = " -> ".join(linked.name for linked in self.chain()[1:])
        return f"it needs {excerpt(what)}" + (f" (through {excerpt(through)})" if through else "")


def read_linked(path: str, name: str = "", user: Linked | None = None) -> Linked:
    with ElfFile(path) as elf:
        return Linked(elf, name, user)


def try_linked(path: str) -> Linked | None:
    """For a library in the process, whose file may since have been removed or replaced."""
    try:
        return read_linked(path)
    except LoadError:
        return None
