"""Opens a shared library for this machine and reads its segments and notes.

Files are read with pread. A mapping would turn a file that shrinks into SIGBUS, which is the very
crash that this package exists to prevent. Only program headers are relied on, as in the system
loader: section headers may be stripped or cut off in a library that works.
"""

from __future__ import annotations

import os
import stat
import sys
from struct import Struct

from lazyops._native.dl import identify
from lazyops.errors import LoadError

# (device, inode, size, mtime, ctime). The change time also shows an edit that restored the mtime.
Identity = tuple[int, int, int, int, int]
# (type, flags, offset, address, physical address, size in the file, size in memory, alignment)
Segment = tuple[int, int, int, int, int, int, int, int]

MAX_SEGMENTS = 4096
MAX_NOTE_BYTES = 16 << 20
MAX_SECTION_NAME_BYTES = 4 << 20
MAX_GPU_TABLE_BYTES = 2 << 20

PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_TLS = 1, 2, 4, 7
PT_GNU_STACK, PT_GNU_RELRO = 0x6474E551, 0x6474E552
PF_X, PF_W = 1, 2
ET_EXEC, ET_DYN = 2, 3

HEADER = Struct("=7s9xHHI8xQQ6xHHHH2x")
_SEGMENT = Struct("=IIQQQQQQ")
_NOTE = Struct("=III")
# (name, address, offset, size)
_SECTION = Struct("=I12xQQQ24x")
_SECTION_TABLE = Struct("=40xQ10xHHH")
GPU_TABLE_MAGIC = (0x466243B1).to_bytes(4, sys.byteorder)

# The magic number, 64 bits, this machine's byte order, version 1.
HOST_IDENT = b"\x7fELF\2" + (b"\1" if sys.byteorder == "little" else b"\2") + b"\1"
X86_64 = 62
_MACHINES = {"x86_64": X86_64, "aarch64": 183, "ppc64le": 21, "s390x": 22, "riscv64": 243}
HOST_MACHINE = _MACHINES.get(os.uname().machine)

# One read of this size holds the headers, and the manifest of a small plugin.
_HEAD_BYTES = 4096
# Without O_NONBLOCK, opening a FIFO waits for a writer.
_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC


def identity_at(path: str) -> Identity | None:
    try:
        return identify(path)[1]
    except OSError:
        return None


class ElfFile:
    """An open shared object whose segments are all there. Raises LoadError for anything else."""

    __slots__ = ("_descriptor", "_head", "identity", "path", "segments", "size")

    def __init__(self, path: str, accepted_types: tuple[int, ...] = (ET_DYN,)) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, _OPEN_FLAGS)
        except (OSError, ValueError) as error:
            from lazyops.binary.unusable import explain_unreadable

            raise explain_unreadable(path, error) from None
        try:
            self._read_headers(accepted_types)
        except BaseException:
            os.close(self._descriptor)
            raise

    def __enter__(self) -> ElfFile:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._descriptor)

    def _read_headers(self, accepted_types: tuple[int, ...]) -> None:
        mode, self.identity = identify(self._descriptor)
        if mode != stat.S_IFREG:
            from lazyops.binary.unusable import explain_special_file

            raise explain_special_file(self.path, mode)
        self.size = size = self.identity[2]
        self._head = head = self._pread(0, _HEAD_BYTES)
        fields = HEADER.unpack_from(head.ljust(HEADER.size, b"\0"))
        ident, type, machine, version, table, sections, entry_size, count, _, _ = fields
        if (
            len(head) < HEADER.size
            or ident != HOST_IDENT
            or type not in accepted_types
            or (machine != HOST_MACHINE and HOST_MACHINE is not None)
        ):
            from lazyops.binary.elf.foreign import explain_header

            raise explain_header(self.path, head, HOST_MACHINE)
        if version != 1 or entry_size != _SEGMENT.size or not 0 < count <= MAX_SEGMENTS:
            raise self.damaged("its ELF header is not valid")

        # Linkers write the section headers last, so their end is the length that the file had.
        full_size = sections + fields[8] * fields[9]
        # patchelf and signatures lengthen a file too, but leave its lone line feeds.
        may_be_text = full_size > size or (
            full_size < size and head.count(b"\n") == head.count(b"\r\n")
        )
        if sections and may_be_text and (spoilt := self.conversion()):
            raise spoilt
        needed_size = table + count * entry_size
        if needed_size <= size:
            table_bytes = self.read(table, count * entry_size)
            self.segments: list[Segment] = list(_SEGMENT.iter_unpack(table_bytes))
            for kind, _, offset, _, _, file_size, _, _ in self.segments:
                if kind == PT_LOAD and file_size and offset + file_size > needed_size:
                    needed_size = offset + file_size
        if needed_size > size:
            if full_size == size:
                raise self.damaged("its headers describe more than the file holds")
            raise self._truncated(size, max(needed_size, full_size))

    def _truncated(self, size: int, full_size: int) -> LoadError:
        from lazyops.binary.unusable import truncated

        return truncated(self.path, size, full_size)

    def conversion(self) -> LoadError | None:
        """The error to raise if its line endings were converted."""
        from lazyops.binary.elf.conversion import explain_conversion

        fields = HEADER.unpack_from(self._head)
        try:
            return explain_conversion(self.path, self._descriptor, fields[5], fields[9])
        except OSError:
            return None

    def _pread(self, offset: int, count: int) -> bytes:
        try:
            return os.pread(self._descriptor, count, offset)
        except OSError as error:
            from lazyops.binary.unusable import explain_unreadable

            raise explain_unreadable(self.path, error) from None

    def read(self, offset: int, count: int) -> bytes:
        """Exactly `count` bytes. The caller bounds `count`."""
        end = offset + count
        if end <= len(self._head):
            return self._head[offset:end]
        if end > self.size:
            raise self.damaged("one of its tables lies beyond the end of the file")
        data = self._pread(offset, count)
        if len(data) < count:
            raise self._truncated(os.fstat(self._descriptor).st_size, self.size)
        return data

    def locate(self, address: int, what: str) -> tuple[int, int]:
        """The file offset of an address, and how many bytes of its segment follow it."""
        for kind, _, offset, start, _, file_size, _, _ in self.segments:
            if kind == PT_LOAD and start <= address < start + file_size:
                return offset + address - start, start + file_size - address
        raise self.damaged(f"its {what} lies outside its segments")

    def read_at(self, address: int, count: int, what: str) -> bytes:
        """Exactly `count` bytes, as the loader would see them at `address`."""
        offset, available = self.locate(address, what)
        if count > available:
            raise self.damaged(f"its {what} runs past the end of its segment")
        return self.read(offset, count)

    def segment(self, type: int) -> Segment | None:
        """The last segment of a type, which is the one that the loader heeds."""
        for segment in reversed(self.segments):
            if segment[0] == type:
                return segment
        return None

    def sections(self, *wanted: bytes) -> dict[bytes, range] | None:
        """The addresses of those of these sections that it has. None if its headers do not tell."""
        table, entry_size, count, names_index = _SECTION_TABLE.unpack_from(self._head)
        size = count * _SECTION.size
        if entry_size != _SECTION.size or not 0 < names_index < count or table + size > self.size:
            return None
        rows = self.read(table, size)
        _, _, offset, size = _SECTION.unpack_from(rows, names_index * _SECTION.size)
        if size > MAX_SECTION_NAME_BYTES or offset + size > self.size:
            return None
        names = self.read(offset, size)
        if b".text\0" not in names:
            return None
        return {
            name: range(address, address + size)
            for name in wanted
            if name in names
            for at, address, _, size in _SECTION.iter_unpack(rows)
            if names.startswith(name + b"\0", at)
        }

    def gpu_table(self) -> range | None:
        """The addresses among which it lists its GPU code for the CUDA runtime, if it has any."""
        if (found := self.sections(b".nvFatBinSegment")) is not None:
            return found.get(b".nvFatBinSegment")
        # Linkers put that section after the other data. Tools such as patchelf add a few segments.
        writable = [each for each in self.segments if each[0] == PT_LOAD and each[1] & PF_W]
        for _, _, offset, address, _, size, _, _ in writable[:4]:
            skipped = max(size - MAX_GPU_TABLE_BYTES, 0)
            if size and GPU_TABLE_MAGIC in self.read(offset + skipped, size - skipped):
                return range(address + skipped, address + size)
        return None

    def notes(self, owner: bytes) -> list[tuple[int, bytes]]:
        """The type and content of each note of `owner`, whose name includes its final NUL.

        The loader ignores notes, so damage is an error only where it hides one of the owner's.
        """
        found: list[tuple[int, bytes]] = []
        budget = MAX_NOTE_BYTES
        for segment in self.segments:
            if segment[0] != PT_NOTE:
                continue
            _, _, offset, _, _, size, _, alignment = segment
            if offset + size > self.size:
                continue
            budget -= size
            if budget < 0:
                raise self.beyond_limit(f"more than {MAX_NOTE_BYTES:,} bytes of notes")
            data = self.read(offset, size)
            if owner in data:
                self._collect_notes(data, 7 if alignment == 8 else 3, owner, found)
        return found

    def _collect_notes(
        self, data: bytes, padding: int, owner: bytes, found: list[tuple[int, bytes]]
    ) -> None:
        position = 0
        while position + _NOTE.size <= len(data):
            owner_size, content_size, type = _NOTE.unpack_from(data, position)
            name = position + _NOTE.size
            start = (name + owner_size + padding) & ~padding
            end = start + content_size
            if end > len(data):
                break
            if owner_size == len(owner) and data.startswith(owner, name):
                found.append((type, data[start:end]))
            position = (end + padding) & ~padding
        if data.find(owner, position) >= 0:
            raise self.damaged("one of its notes runs past the end of its segment")

    def damaged(self, problem: str) -> LoadError:
        return self.conversion() or LoadError(
            self.path,
            "damaged",
            f"it is damaged: {problem}",
            "download or build it again, and check any tool that edited it afterwards",
        )

    def beyond_limit(self, excess: str) -> LoadError:
        return LoadError(
            self.path,
            "too_large",
            f"it has {excess}, which is beyond what lazyops reads",
            "if the file is not damaged, split it into several libraries",
        )
