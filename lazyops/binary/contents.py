"""Questions about the bytes of a file, answered without holding all of them."""

from __future__ import annotations

import stat

from lazyops._native.dl import identify
from lazyops.binary.elf import identity_at

_CHUNK_BYTES = 1 << 20
# Files up to this size are told apart by a hash. Larger ones are compared whole, if a hash of
# their headers does not tell.
_HASHED_BYTES = 256 << 10
_HEADER_BYTES = 4096


class Fingerprint:
    """A file or folder as it is now. Raises LoadError if it is neither."""

    _hash: int | None = None

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            mode, self.identity = identify(path)
        except OSError as error:
            from lazyops.binary.unusable import explain_unreadable

            raise explain_unreadable(path, error) from None
        if mode not in (stat.S_IFREG, stat.S_IFDIR):
            from lazyops.binary.unusable import explain_special_file

            raise explain_special_file(path, mode)

    def has_changed(self) -> bool:
        return identity_at(self.path) != self.identity

    def is_copy_of(self, other: Fingerprint) -> bool:
        """Whether the files have the same bytes. A small one may be gone since it was loaded."""
        if self.identity[2] != other.identity[2]:
            return False
        if self.identity[:4] == other.identity[:4]:
            return True
        if self.hash_of_start() != other.hash_of_start():
            return False
        if self.identity[2] <= _HASHED_BYTES:
            return True
        # A new link or mode moves the ctime, and leaves the bytes as they were.
        is_intact = (identity_at(other.path) or ())[:4] == other.identity[:4]
        return is_intact and have_same_bytes(self.path, other.path)

    def hash_of_start(self) -> int:
        if self._hash is None:
            size = self.identity[2]
            try:
                with open(self.path, "rb") as file:
                    self._hash = hash(file.read(size if size <= _HASHED_BYTES else _HEADER_BYTES))
            except OSError:  # A folder, or a file that is gone, is a copy only of itself.
                return hash(self.identity)
        return self._hash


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
