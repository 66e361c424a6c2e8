"""The operators that a TorchScript or torch.export archive names. No pickle in it is opened."""

from __future__ import annotations

import contextlib
import json
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from lazyops.errors import UnknownOpError
from lazyops.frameworks.torch.schema import Variant

_LARGEST_MEMBER = 1 << 30
_BUILT_IN = ("aten::", "prim::", "prims::", "higher_order::")

_SCRIPT = re.compile(r"[^/]+/code/.*\.py")
_EXPORTED = re.compile(
    r"([^/]+/)?(models/[^/]+|serialized_exported_program|data/aotinductor/.*)\.json"
)
# A string is matched too, so that nothing inside it is.
_IN_SCRIPT = re.compile(
    r'"(?:[^"\\\n]|\\.)*"|(?<![\w.])(ops|__torch__\.torch\.classes)\.(\w+)\.(\w+)'
)
_IN_EXPORTED = re.compile(r"(?:torch\.ops\.(\w+)\.|(\w+)::)(\w+)(?:\.\w+)?")


class Names(NamedTuple):
    """Each like `namespace::name`. Those that are sure to be torch's own are left out.

    One that `to_torch` made is there twice: under its name in torch, and under its own.
    """

    operators: set[str]
    classes: set[str]


def names_in_archive(file: BinaryIO) -> Names:
    """Raises ValueError, with the cause, for any other file."""
    operators: set[str] = set()
    classes: set[str] = set()
    try:
        with zipfile.ZipFile(file) as archive:
            scripts = _texts(archive, _SCRIPT)
            programs = _texts(archive, _EXPORTED)
            if not any(map(_is_program, archive.namelist())):
                raise ValueError(
                    "it is a zip archive, but neither TorchScript nor an exported program. What "
                    "torch.save writes names its operators only in a pickle, if at all"
                )
            for text in scripts:
                for holder, namespace, name in _IN_SCRIPT.findall(text):
                    if holder:
                        (operators if holder == "ops" else classes).add(f"{namespace}::{name}")
            for text in programs:
                operators.update(_targets(json.loads(text)))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"the archive is cut off or damaged ({error})") from None
    operators |= {variant.name for variant in map(Variant.from_torch_name, operators) if variant}
    return Names({name for name in operators if not name.startswith(_BUILT_IN)}, classes)


def torch_has(name: str) -> bool:
    """Whether it is torch's own, or the program has declared it, or `to_torch` now can."""
    try:
        __import__("torch")
    except ImportError:
        return False
    if variant := Variant.from_torch_name(name):
        from lazyops.frameworks.torch.custom_op import custom_op

        with contextlib.suppress(UnknownOpError):
            custom_op(*variant)
    return bool(sys.modules["torch"]._C._jit_get_schemas_for_operator(name))


def _is_program(member: str) -> bool:
    return bool(_SCRIPT.fullmatch(member) or _EXPORTED.fullmatch(member))


def _texts(archive: zipfile.ZipFile, pattern: re.Pattern[str]) -> Iterator[str]:
    for member in archive.infolist():
        if pattern.fullmatch(member.filename):
            if member.file_size > _LARGEST_MEMBER:
                raise ValueError(f"its code of {member.file_size:,} bytes is too large to read")
            yield archive.read(member).decode(errors="replace")


def _targets(program: Any) -> Iterator[str]:
    unvisited = [program]
    while unvisited:
        node = unvisited.pop()
        if isinstance(node, list):
            unvisited += node
        elif isinstance(node, dict):
            unvisited += node.values()
            target = node.get("target") or node.get("as_operator")
            if isinstance(target, str) and (found := _IN_EXPORTED.fullmatch(target)):
                yield f"{found[1] or found[2]}::{found[3]}"
