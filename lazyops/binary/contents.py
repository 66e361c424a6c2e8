"""Questions about the bytes of a file, answered without holding all of them."""

from __future__ import annotations

_CHUNK_BYTES = 1 << 20


def have_same_bytes(path: str, other_path: str) -> bool:
    try:
        with open(path, "rb") as file, open(other_path, "rb") as other:
            while (chunk := file.read(_CHUNK_BYTES)) == other.read(_CHUNK_BYTES):
                if not chunk:
                    return True
    except OSError:
        pass
    return False


def strings_in(path: str, wanted: set[bytes]) -> set[bytes]:
    """Those of `wanted` that occur anywhere in the file. None do in one that cannot be read."""
    found: set[bytes] = set()
    overlap, window = max(map(len, wanted), default=0), b""
    try:
        with open(path, "rb") as file:
            while found != wanted and (chunk := file.read(_CHUNK_BYTES)):
                window = window[-overlap:] + chunk
                found |= {string for string in wanted - found if string in window}
    except OSError:
        pass
    return found
