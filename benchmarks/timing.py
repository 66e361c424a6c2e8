"""What the workload files share. Each runs as `python FILE WORKLOAD [ARGUMENT...]`."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any


def best(step: Callable[[], object], calls: int, repeats: int = 7) -> float:
    """Seconds a call, in the fastest of several batches, after one call to warm up."""
    step()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        for _ in range(calls):
            step()
        times.append((time.perf_counter() - start) / calls)
    return min(times)


def serve(workloads: dict[str, Any]) -> None:
    """Run the workload that the command line names, and print its figure as JSON."""
    measured = workloads[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(measured if isinstance(measured, dict) else {"value": measured}))
