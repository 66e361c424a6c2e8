"""Recognises a library that Git, FTP or an editor has treated as text."""

from __future__ import annotations

import os

from lazyops.errors import LoadError

_SAMPLE_BYTES = (16 << 10, 256 << 10, 2 << 20)
# Fewer line endings than this could be of one sort by chance.
_ENOUGH = 2
_SECTION_BYTES = 64
_SHT_STRTAB = 3


def explain_conversion(path: str, descriptor: int, sections: int, count: int) -> LoadError | None:
    """`sections` and `count` are the offset and length of the section table, by the header."""
    lost = sections + count * _SECTION_BYTES - os.fstat(descriptor).st_size
    # Every library has a lone line feed: it is the tag of the size of its string table.
    for length in _SAMPLE_BYTES:
        sample = os.pread(descriptor, length, 0)
        if sample.count(b"\n") > sample.count(b"\r\n"):
            break
    # A file that is cut short may have lost that one.
    if sample.count(b"\n") == sample.count(b"\r\n") >= (1 if lost < 0 else _ENOUGH):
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
