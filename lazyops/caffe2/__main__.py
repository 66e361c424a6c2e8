"""Runs a Caffe2 program on lazyops.

usage: python -m lazyops.caffe2 SCRIPT [ARGUMENT...]
       python -m lazyops.caffe2 -m MODULE [ARGUMENT...]
"""

from __future__ import annotations

import os
import runpy
import sys

from lazyops.caffe2._old_scripts import prepare


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if arguments in ([], ["-m"]):
        print(__doc__, end="", file=sys.stderr)
        return 2
    if arguments[0] != "-m" and not os.path.exists(arguments[0]):
        print(f"lazyops.caffe2: there is no script {arguments[0]!r}", file=sys.stderr)
        return 2
    prepare()
    # Python put the current folder first; a script expects its own there.
    if arguments[0] != "-m" and not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
    sys.path.insert(1, os.path.join(os.path.dirname(__file__), "_search_path"))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
