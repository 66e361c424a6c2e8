"""Edits ELF files, with a reader that is independent of ours."""

import struct
from pathlib import Path

from elftools.elf.elffile import ELFFile


def overwrite(path, offset, data):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(data)


def section_range(path, name):
    """The offset and size of a section."""
    with Path(path).open("rb") as file:
        section = ELFFile(file).get_section_by_name(name)
        return section["sh_offset"], section["sh_size"]


def set_dynamic(path, tag, value, new_tag=None):
    """Change the first entry of the dynamic section that has this tag."""
    offset, size = section_range(path, ".dynamic")
    entries = list(struct.iter_unpack("qQ", Path(path).read_bytes()[offset : offset + size]))
    index = [found for found, _ in entries].index(tag)
    overwrite(path, offset + 16 * index, struct.pack("qQ", new_tag or tag, value))
