"""Tables for people and JSON for scripts. Text from files is escaped here, in one place."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Sequence

from lazyops.errors import printable

_UNWRAPPED_WIDTH = 100_000


class CommandError(Exception):
    """Bad input, to be reported in one line."""


def one_line(problem: object) -> str:
    lines = [line.strip() for line in str(problem).split("\n")]
    return printable("; ".join(filter(None, lines)).replace(":; ", ": "))


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _showable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def print_lines(*lines: str) -> None:
    for line in lines:
        print(_showable(line), flush=True)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], markdown: bool = False
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    if markdown:
        table = Table(box=box.MARKDOWN)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        # A Text is not read as markup, as "[FAST]" in a string would be.
        table.add_row(*(Text(_showable(cell)) for cell in row))
    # In a pipe each row stays on one line, for grep.
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        if line.strip() or not markdown:
            print(line.rstrip())
