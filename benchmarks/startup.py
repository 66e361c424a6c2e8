"""Whole processes, from their start to their exit."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from timing import serve

REGISTER = """import lazyops
for i in range({count}): lazyops.register(f'libraries/lib{{i}}.so'{provides})
"""
FIRST_RESULT = """import numpy
assert lazyops.ops.n{last:05}.Scale(numpy.ones(4, 'float32'), factor=2.0)[0] == 2
"""
PRINT_PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def make_libraries(count: int) -> None:
    """Copies of the plugin that `lazyops new` writes, each with a namespace of its own."""
    if not Path("libn00000.so").exists():
        for command in (["new", "n00000"], ["build", "n00000/n00000.c", "-o", "libn00000.so"]):
            subprocess.run(
                [sys.executable, "-m", "lazyops", *command], check=True, stdout=sys.stderr
            )
        shutil.rmtree("n00000")
    original = Path("libn00000.so").read_bytes()
    Path("libraries").mkdir(exist_ok=True)
    for i in range(count):
        if not (path := Path(f"libraries/lib{i}.so")).exists():
            path.write_bytes(original.replace(b"n00000::", f"n{i:05}::".encode()))


def program(stage: str, libraries: str = "0") -> str:
    count = int(libraries)
    make_libraries(count)
    provides = ", provides=[f'n{i:05}::*']" if stage == "provided" else ""
    register = REGISTER.format(count=count, provides=provides)
    first_result = register + FIRST_RESULT.format(last=count - 1)
    return {"bare": "pass", "numpy": "import numpy", "register": register}.get(stage, first_result)


def seconds(*what: str) -> dict[str, float]:
    """Two programs, as `stage:libraries`, started in turn. The median of each."""
    commands = [[sys.executable, "-c", program(*name.split(":"))] for name in what]
    times: list[list[float]] = [[], []]
    for _ in range(21):
        for command, taken in zip(commands, times, strict=True):
            start = time.perf_counter()
            status = os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)[1]
            taken.append(time.perf_counter() - start)
            assert status == 0
    return {"value": statistics.median(times[0]), "peer": statistics.median(times[1])}


def peak_bytes(what: str) -> int:
    source = program(*what.split(":")) + PRINT_PEAK
    return 1024 * int(subprocess.check_output([sys.executable, "-c", source]))


if __name__ == "__main__":
    serve(globals())
