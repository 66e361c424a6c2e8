"""Turns C++ symbols into the names that their authors wrote."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable

# The demangler recurses on its input, and each back-reference can double its output, so a short
# symbol could take it hours. Names beyond these bounds stay as they are.
MAX_SYMBOL_LENGTH = 1024
MAX_EXPANDED_LENGTH = 16 << 20

_TOKEN = re.compile(r"S[0-9A-Z]*_|T[0-9]*_|[0-9]+|.", re.DOTALL)
_STRING = re.compile(
    r"std::(__cxx11::)?basic_string<char, std::char_traits<char>, std::allocator<char> ?>( (?=>))?"
)


@functools.cache
def _demangler() -> Callable[[bytes], bytes | None] | None:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return None
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    free = ctypes.CDLL(None)["free"]
    free.restype, free.argtypes = None, [ctypes.c_void_p]

    def call(symbol: bytes) -> bytes | None:
        pointer = function(symbol, None, None, None)
        try:
            return ctypes.string_at(pointer) if pointer else None
        finally:
            free(pointer)

    return call


def demangle(symbol: str) -> str:
    """The readable name, or the symbol itself if it is not C++ or cannot be demangled."""
    if not symbol.startswith("_Z") or not symbol.isascii() or not _is_bounded(symbol):
        return symbol
    demangler = _demangler()
    name = demangler(symbol.encode()) if demangler else None
    if name is None:
        return symbol
    return _STRING.sub(lambda match: f"std::{match[1] or ''}string", name.decode(errors="replace"))


def _is_bounded(symbol: str) -> bool:
    """Whether the demangled name will be of a reasonable length.

    A back-reference repeats one earlier type, so each counts as the longest group so far.
    """
    if len(symbol) > MAX_SYMBOL_LENGTH:
        return False
    length = longest_group = len(symbol)
    group_starts: list[int] = []
    position = 0
    while (match := _TOKEN.match(symbol, position)) and length <= MAX_EXPANDED_LENGTH:
        token, position = match[0], match.end()
        if token.isdigit():
            position += int(token) if _starts_identifier(symbol, match.start()) else 0
        elif len(token) > 1:
            length += longest_group
        elif token in "IFNJXL":
            group_starts.append(length)
        elif token == "E" and group_starts:
            longest_group = max(longest_group, length - group_starts.pop() + len(symbol))
    return length <= MAX_EXPANDED_LENGTH


def _starts_identifier(symbol: str, start: int) -> bool:
    """Whether digits are the length of a name, and not a literal, an array size or C1 or D2."""
    return symbol[start - 1] not in "ACD" and "L" not in symbol[start - 2 : start]
