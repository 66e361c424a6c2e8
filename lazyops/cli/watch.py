"""Run a Python program, and explain each native load that fails in it."""

from __future__ import annotations

import argparse
import os
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="+", metavar="ARGUMENT", help="as for python: a script, or -m and a module"
    )


def execute(options: argparse.Namespace) -> int:
    # Python itself runs the program, so that __main__, sys.argv and its exit are as ever.
    site = os.path.join(os.path.dirname(__file__), "watch_site")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    os.execv(sys.executable, [sys.executable, *options.words])
