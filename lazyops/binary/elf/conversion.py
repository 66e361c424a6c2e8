"""Recognises a library that Git, FTP or an editor has treated as text."""

from __future__ import annotations

import os

from lazyops.errors import LoadError

_SAMPLE_BYTES = 64 << 10
# Fewer line endings than this could be of one sort by chance.
_ENOUGH = 3
_SECTION_BYTES = 64
_SHT_STRTAB = 3


def explain_conversion(path: str, descriptor: int, sections: int, count: int) -> LoadError | None:
    """`sections` and `count` are the offset and length of the section table, by the header."""
    size, sample = os.fstat(descriptor).st_size, os.pread(descriptor, _SAMPLE_BYTES, 0)
    lost = sections + count * _SECTION_BYTES - size
    # Every library has a line feed: it is the tag of the size of its string table.
    if sample.count(b"\n") == sample.count(b"\r\n") >= _ENOUGH:
        change = "LF to CRLF"
    elif not lost and b"\n" not in sample and sample.count(b"\r") >= _ENOUGH:
        change = "LF to CR"
    elif 0 < lost < sections and _has_sections_at(descriptor, sections - lost, count):
        change = f"CRLF to LF, by the look of the {lost:,} bytes that its middle has lost"
    else:
        return None
    return LoadError(
        path,
        "damaged",
        f"it is damaged: its line endings were converted as if it were text ({change})",
        "copy the original again in binary mode; for Git, put `*.so* binary` in .gitattributes",
    )


def _has_sections_at(descriptor: int, offset: int, count: int) -> bool:
    """A section table starts with one empty entry, and has string tables among the others."""
    table = os.pread(descriptor, count * _SECTION_BYTES, offset)
    if len(table) < 2 * _SECTION_BYTES or len(table) % _SECTION_BYTES:
        return False
    types = memoryview(table).cast("I")[1 :: _SECTION_BYTES // 4].tolist()
    return not any(table[:_SECTION_BYTES]) and all(types[1:]) and _SHT_STRTAB in types
