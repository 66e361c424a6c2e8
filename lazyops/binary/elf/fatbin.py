"""The GPU code of a library, read from headers alone, so compressed images cost nothing.

A table lists one fat binary for each source file and one for each device link. A fat binary holds
an image for each target.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from struct import Struct
from typing import NamedTuple

from lazyops.binary.elf import GPU_TABLE_MAGIC, MAX_GPU_TABLE_BYTES, ElfFile
from lazyops.binary.elf.dynamic import DT_RELA, DT_RELASZ, Dynamic
from lazyops.errors import LoadError

MAX_SOURCES = 1 << 16
MAX_IMAGES = 1 << 18
MAX_TARGETS = 256
MAX_RELOCATIONS = 1 << 22

MACHINE_CODE, PTX, LTO_IR = "sm", "compute", "lto"
_KINDS = {2: MACHINE_CODE, 1: PTX, 8: LTO_IR}

# (version, address of the fat binary)
_LISTING = Struct("=4xIQ8x")
_OF_SOURCE, _OF_LINK = 1, 2
# (magic, size of this header, size of the images)
_FAT_HEADER = Struct("=I2xHQ")
_FAT_MAGIC = 0xBA55ED50
# (kind, size of this header, size of the code, minor and major of its format, target, flags)
_IMAGE_HEADER = Struct("=H2xIQ8xHHI8xQ")
_EXACT, _FAMILY, _COMPRESSED = 0x100000, 0x200000, 0xF000
_CUBIN_HEADER = Struct("=4s16xI")
_RELOCATION = Struct("=Q8xQ")
_CHUNK_BYTES = _RELOCATION.size << 14

# NVIDIA promises no binary compatibility to or from these.
_TEGRA = frozenset({32, 53, 62, 72, 87, 101})
# The libraries whose soname has CUDA's major. auditwheel adds a hash to the names that it bundles.
_VERSIONED = re.compile(
    r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink)(?:[-.]\w+)?\.so\.([0-9]{1,2})\b"
)


class Image(NamedTuple):
    """`arch` is 90 for sm_90. `driver` is the CUDA version that it takes to compile PTX."""

    kind: str
    arch: int
    suffix: str = ""
    driver: tuple[int, int] = (0, 0)

    def __str__(self) -> str:
        return f"{self.kind}_{self.arch}{self.suffix}"

    def fits(self, gpu: int) -> bool:
        """Whether that GPU runs it, given a driver that is new enough."""
        if self.kind == LTO_IR or gpu < self.arch:
            return False
        if self.kind == PTX and not self.suffix:
            return True
        if self.suffix == "a" or self.arch in _TEGRA or gpu in _TEGRA:
            return gpu == self.arch
        return gpu // 10 == self.arch // 10


Source = frozenset[Image]


class GpuCode(NamedTuple):
    """The images of each source file, and the CUDA major that the library needs, if it tells."""

    sources: list[Source]
    cuda: int | None


def target_names(images: Iterable[Image]) -> list[str]:
    in_order = sorted(set(images), key=lambda image: (image.kind != MACHINE_CODE, image))
    return list(dict.fromkeys(map(str, in_order)))


def read_gpu_code(path: str) -> GpuCode:
    """Raises LoadError."""
    with ElfFile(path) as elf:
        reader = _Reader(elf)
        sources = reader.sources()
    return GpuCode(sources, max(reader.cuda, cuda_in_names(reader.dynamic.needed)) or None)


def cuda_in_names(needed: Iterable[str]) -> int:
    """The CUDA major that these names of libraries imply, or 0."""
    return max((int(match[1]) for match in map(_VERSIONED.match, needed) if match), default=0)


class _Reader:
    def __init__(self, elf: ElfFile) -> None:
        self.elf = elf
        self.dynamic = Dynamic(elf)
        # The newest CUDA that any image was made by: a static runtime has no name to say it.
        self.cuda = 0
        self._images_left = MAX_IMAGES
        self._targets: set[Image] = set()

    def sources(self) -> list[Source]:
        table = self.elf.gpu_table()
        if table is None:
            return []
        sections = self.elf.sections(b".nv_fatbin")
        finished = None if sections is None else sections.get(b".nv_fatbin", range(0))
        whole, links, relocatable = [], [], []
        for version, address in self._listings(table):
            if version == _OF_LINK:
                links.append(self._fat_binary(address))
            elif finished is None or address in finished:
                whole.append(self._fat_binary(address))
            else:
                # Large libraries have these removed once they are linked.
                is_there = self._is_fat_binary(address)
                relocatable.append(self._fat_binary(address) if is_there else frozenset())
        # nvcc links device code even where there is none, by default for another target than the
        # sources'. Such a link holds no kernel.
        if relocatable:
            ptx = _relinkable(relocatable)
            whole += [link | ptx for link in links] or relocatable
        return [source for source in whole if source]

    def _listings(self, table: range) -> list[tuple[int, int]]:
        size = table.stop - table.start
        if size > MAX_GPU_TABLE_BYTES:
            raise self.elf.beyond_limit(f"a table of GPU code of {size:,} bytes")
        data = self.elf.read_at(table.start, size, "table of GPU code") if size else b""
        found = {}
        for match in re.finditer(re.escape(GPU_TABLE_MAGIC), data):
            if match.start() + _LISTING.size <= size:
                version, address = _LISTING.unpack_from(data, match.start())
                if version in (_OF_SOURCE, _OF_LINK):
                    found[table.start + match.start() + 8] = version, address
        if len(found) > MAX_SOURCES:
            raise self.elf.beyond_limit(f"GPU code from more than {MAX_SOURCES:,} source files")
        if size and not found and self.elf.sections() is not None:
            raise self.elf.damaged("its table of GPU code lists nothing")
        unset = {place for place, (_, address) in found.items() if not address}
        relocated = self._relocated(unset) if unset else {}
        return [(version, relocated.get(place, at)) for place, (version, at) in found.items()]

    def _relocated(self, places: set[int]) -> dict[int, int]:
        """LLVM's linker leaves pointers zero, and has their values only in the relocations."""
        values = self.dynamic.values
        count = values.get(DT_RELASZ, 0) // _RELOCATION.size if DT_RELA in values else 0
        if count > MAX_RELOCATIONS:
            raise self.elf.beyond_limit(f"more than {MAX_RELOCATIONS:,} relocations")
        found: dict[int, int] = {}
        size = count * _RELOCATION.size
        for done in range(0, size, _CHUNK_BYTES):
            address, length = values[DT_RELA] + done, min(size - done, _CHUNK_BYTES)
            chunk = self.elf.read_at(address, length, "relocation table")
            found.update(row for row in _RELOCATION.iter_unpack(chunk) if row[0] in places)
        return found

    def _is_fat_binary(self, address: int) -> bool:
        try:
            header = self.elf.read_at(address, _FAT_HEADER.size, "GPU code")
        except LoadError:
            return False
        return bool(_FAT_HEADER.unpack(header)[0] == _FAT_MAGIC)

    def _fat_binary(self, address: int) -> Source:
        offset, available = self.elf.locate(address, "GPU code")
        magic, header_size, size = _FAT_HEADER.unpack(self.elf.read(offset, _FAT_HEADER.size))
        if magic != _FAT_MAGIC or not _FAT_HEADER.size <= header_size <= available - size:
            raise self.elf.damaged("the header of its GPU code is not valid")
        images = set()
        offset += header_size
        end = offset + size
        while offset < end:
            image, offset = self._image(offset, end)
            if image:
                images.add(image)
        self._targets |= images
        if len(self._targets) > MAX_TARGETS:
            raise self.elf.beyond_limit(f"more than {MAX_TARGETS} GPU targets")
        return frozenset(images)

    def _image(self, offset: int, end: int) -> tuple[Image | None, int]:
        """The image, unless it is of an unknown kind, and where the next one starts."""
        self._images_left -= 1
        if self._images_left < 0:
            raise self.elf.beyond_limit(f"more than {MAX_IMAGES:,} GPU images")
        header = self.elf.read(offset, _IMAGE_HEADER.size)
        code, header_size, size, minor, major, arch, flags = _IMAGE_HEADER.unpack(header)
        start = offset + header_size
        if header_size < _IMAGE_HEADER.size or start + size > end:
            raise self.elf.damaged("one of its GPU images does not fit its place")
        if (kind := _KINDS.get(code)) is None:
            return None, start + size
        if not 10 <= arch < 1000 or (kind == PTX and max(major, minor) > 99):
            raise self.elf.damaged("one of its GPU images has no valid target")
        driver = _cuda_of_ptx(major, minor) if kind == PTX else (0, 0)
        self.cuda = max(self.cuda, driver[0])
        if kind == MACHINE_CODE and (major, minor) >= (1, 8):
            # CUDA 12.8 brought this format for its new GPUs, and CUDA 13 uses it for all.
            self.cuda = max(self.cuda, 12 if arch >= 100 and arch != 110 else 13)
        elif kind == MACHINE_CODE and not flags & _COMPRESSED and size >= _CUBIN_HEADER.size:
            # The older format is an ELF file whose version is the toolkit's: 124 for 12.4.
            ident, toolkit = _CUBIN_HEADER.unpack(self.elf.read(start, _CUBIN_HEADER.size))
            if ident == b"\x7fELF" and toolkit < 130:
                self.cuda = max(self.cuda, toolkit // 10)
        suffix = "a" if flags & _EXACT else "f" if flags & _FAMILY else ""
        return Image(kind, arch, suffix, driver), start + size


def _relinkable(relocatable: list[Source]) -> Source:
    """The PTX from which the driver can link again: that for which every source has something."""
    distinct = set(relocatable)
    ptx = {image for source in distinct for image in source if image.kind == PTX}
    images = frozenset().union(*distinct)
    fitting = {target: {image for image in images if image.fits(target.arch)} for target in ptx}
    return frozenset(image for image in ptx if not any(map(fitting[image].isdisjoint, distinct)))


def _cuda_of_ptx(major: int, minor: int) -> tuple[int, int]:
    """The first CUDA release that has this version of PTX, by the PTX manual's release history."""
    if (major, minor) < (6, 3):
        return min(major + 3, 9), 0
    if major == 6:
        return 10, minor - 3
    # CUDA 12.6 brought no new version.
    return major + 4, minor + (major == 8 and minor >= 6)
