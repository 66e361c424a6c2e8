"""Which operators have a recorded regression test."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from lazyops.formats.atomic_file import replacing
from lazyops.testing.recording import read_recording


def write_coverage_report(report: Path, recordings: Path, operators: Iterable[str]) -> None:
    covered = {read_recording(path).op_def.type for path in recordings.glob("*.zip")}
    lines = ["# Operators with recorded tests"]
    for title, names in (("Covered", covered), ("Not covered", set(operators) - covered)):
        lines += ["", f"## {title}: {len(names)}", "", *(f"- {name}" for name in sorted(names))]
    with replacing(report) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
