"""The symbol versions, such as GLIBC_2.34, that a library needs and defines."""

from __future__ import annotations

from struct import Struct

from lazyops.binary.elf.dynamic import DT_VERDEF, DT_VERNEED, Dynamic

MAX_VERSIONS = 4096

_VERSION_NEED = Struct("=2xHIII")
_NEEDED_VERSION = Struct("=4xH2xII")
_VERSION_DEFINITION = Struct("=2xH8xII")
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2


def needed_versions(dynamic: Dynamic) -> list[tuple[str, str]]:
    """(library, version) for each symbol version that must be there."""
    elf = dynamic.elf
    needs: list[tuple[str, str]] = []
    address = dynamic.values.get(DT_VERNEED)
    remaining = MAX_VERSIONS
    while address is not None:
        record = elf.read_at(address, _VERSION_NEED.size, "version table")
        _, file, step, next_record = _VERSION_NEED.unpack(record)
        library, position = dynamic.string(file), address
        while True:
            remaining -= 1
            if remaining < 0:
                raise elf.beyond_limit(f"more than {MAX_VERSIONS:,} symbol versions")
            position += step
            record = elf.read_at(position, _NEEDED_VERSION.size, "version table")
            flags, name, step = _NEEDED_VERSION.unpack(record)
            if not flags & _VER_FLG_WEAK:
                needs.append((library, dynamic.string(name)))
            if not step:
                break
        address = address + next_record if next_record else None
    return needs


def defined_versions(dynamic: Dynamic) -> list[str]:
    elf = dynamic.elf
    versions: list[str] = []
    address = dynamic.values.get(DT_VERDEF)
    for _ in range(MAX_VERSIONS + 1):
        if address is None:
            return versions
        record = elf.read_at(address, _VERSION_DEFINITION.size, "version table")
        flags, names, step = _VERSION_DEFINITION.unpack(record)
        if not flags & _VER_FLG_BASE:
            name = memoryview(elf.read_at(address + names, 4, "version table")).cast("I")[0]
            versions.append(dynamic.string(name))
        address = address + step if step else None
    raise elf.beyond_limit(f"more than {MAX_VERSIONS:,} symbol versions")
