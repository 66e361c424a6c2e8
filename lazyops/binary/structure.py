"""Finds damage that the system loader does not look for, and would follow into a crash."""

from __future__ import annotations

from lazyops.binary.dynamic import (
    DF_1_PIE,
    DT_GNU_HASH,
    DT_HASH,
    DT_JMPREL,
    DT_PLTRELSZ,
    DT_RELA,
    DT_RELASZ,
    DT_STRTAB,
    DT_SYMTAB,
    DT_VERDEF,
    DT_VERSYM,
    Dynamic,
)
from lazyops.binary.elf import PF_W, PF_X, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, PT_TLS, ElfFile

_DT_RELAENT, _DT_INIT, _DT_FINI, _DT_PLTREL, _DT_REL = 9, 12, 13, 20, 17
_RELOCATION_BYTES = 24
# The loader maps whole pages, and no machine has larger ones.
_PAGE_BYTES = 1 << 16

# The tag of a table's address, the tag of its size if it has one, and its name.
_TABLES = (
    (DT_STRTAB, None, "string table"),
    (DT_SYMTAB, None, "symbol table"),
    (DT_VERSYM, None, "version table"),
    (DT_VERDEF, None, "version table"),
    (DT_RELA, DT_RELASZ, "relocation table"),
    (DT_JMPREL, DT_PLTRELSZ, "relocation table"),
    (36, 35, "relocation table"),
    (25, 27, "list of constructors"),
    (26, 28, "list of destructors"),
)


def check_structure(dynamic: Dynamic) -> None:
    """Reads only headers, so it costs the same for a library of any size."""
    if dynamic.has_flag_1(DF_1_PIE):
        from lazyops.binary.unusable import not_shared

        raise not_shared(dynamic.elf.path, "a position-independent executable")
    _check_segments(dynamic.elf)
    _check_tables(dynamic)
    _check_hash_table(dynamic)


def _extents(elf: ElfFile, flags: int = 0) -> list[tuple[int, int]]:
    """Where the loaded segments that have these flags start and end in memory."""
    return [
        (address, address + max(file_size, memory_size))
        for type, has, _, address, _, file_size, memory_size, _ in elf.segments
        if type == PT_LOAD and has & flags == flags
    ]


def _holds(extents: list[tuple[int, int]], address: int, size: int) -> bool:
    return any(start <= address and address + size <= end for start, end in extents)


def _check_segments(elf: ElfFile) -> None:
    extents = _extents(elf)
    # The loader reserves from the first segment to the last, and maps the rest unchecked.
    low, high = extents[0][0] & -_PAGE_BYTES, (extents[-1][1] + _PAGE_BYTES - 1) & -_PAGE_BYTES
    if any(start < low or end > high for start, end in extents):
        raise elf.damaged("its segments are out of order")
    for type, flags, _, address, _, file_size, memory_size, _ in elf.segments:
        if type == PT_GNU_RELRO and memory_size and not _holds([(low, high)], address, memory_size):
            raise elf.damaged("its read-only region lies outside its segments")
        if type == PT_TLS and file_size and not _holds(extents, address, file_size):
            raise elf.damaged("its thread-local data lies outside its segments")
        if type == PT_DYNAMIC and flags & PF_W and not _holds(_extents(elf, PF_W), address, 1):
            raise elf.damaged("its dynamic section is not in a writable segment")


def _check_tables(dynamic: Dynamic) -> None:
    elf, values = dynamic.elf, dynamic.values
    extents = _extents(elf)
    for tag, size_tag, name in _TABLES:
        if tag not in values:
            continue
        size = 1 if size_tag is None else values.get(size_tag)
        if size is None:
            raise elf.damaged(f"its {name} has no size")
        if size and not _holds(extents, values[tag], size):
            raise elf.damaged(f"its {name} lies outside its segments")
    for tag in (_DT_INIT, _DT_FINI):
        if tag in values and not _holds(extents, values[tag], 1):
            raise elf.damaged("its start-up code lies outside its segments")
    if _DT_INIT in values and not _extents(elf, PF_X):
        raise elf.damaged("it has start-up code but no executable segment")
    if DT_RELA in values and values.get(_DT_RELAENT) != _RELOCATION_BYTES:
        raise elf.damaged("its relocations have the wrong size")
    if values.get(_DT_PLTREL, DT_RELA) not in (DT_RELA, _DT_REL):
        raise elf.damaged("its relocations are of no known kind")


def _check_hash_table(dynamic: Dynamic) -> None:
    elf, values = dynamic.elf, dynamic.values
    address = values.get(DT_GNU_HASH, values.get(DT_HASH))
    if address is None:
        return
    first, second, third = memoryview(elf.read_at(address, 12, "hash table")).cast("I")
    if DT_GNU_HASH in values:
        # The counts of buckets and of filter words, which must be a power of two.
        size = 16 + 4 * first + 8 * third
        is_valid = not third & (third - 1) and (third > 0 or first == 0)
    else:
        size, is_valid = 8 + 4 * first, second > 0 or first == 0
    if not is_valid or not _holds(_extents(elf), address, size):
        raise elf.damaged("its hash table is not valid")
