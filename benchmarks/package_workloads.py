"""Checking and watching other people's packages, each beside just importing them."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from timing import serve

from lazyops.packages.observe import environment_of


def in_turn(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int
) -> dict[str, float]:
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for work, taken in zip((ours, theirs), times, strict=True):
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return {"value": statistics.median(times[0]), "peer": statistics.median(times[1])}


def check_all() -> dict[str, float]:
    """The peer imports the same modules, a process for each distribution, as many at once."""
    python = os.environ["PACKAGES_PYTHON"]
    native = [each for each in environment_of(python).distributions.values() if each.native_files]
    names = filter(None, (", ".join(each.main_modules()) for each in native))
    commands = [[python, "-c", f"import {modules}"] for modules in sorted(names)]

    def check() -> None:
        command = [sys.executable, "-m", "lazyops", "check", "--all", "--json", "--python", python]
        records = json.loads(subprocess.check_output(command))
        assert len(records) == len(native) and not any(each["warnings"] for each in records)

    def just_import() -> None:
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            list(pool.map(subprocess.check_output, commands))

    return in_turn(check, just_import, 1)


def watch() -> dict[str, float]:
    """Whole processes, so importing lazyops and starting the watch count too."""

    def run(program: str) -> Callable[[], object]:
        return lambda: subprocess.check_call([sys.executable, "-c", program])

    plain = "import scipy.stats; assert scipy.stats.norm.cdf(0) == 0.5"
    return in_turn(run(f"import lazyops; lazyops.watch(); {plain}"), run(plain), 5)


if __name__ == "__main__":
    serve(globals())
