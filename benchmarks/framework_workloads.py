"""A call through lazyops, and the same call as the framework's users write it, in one process."""

import statistics
import sys
import timeit
from pathlib import Path

from timing import serve

import lazyops

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support import frameworks


def in_turn(ours: str, theirs: str, calls: int, /, **names: object) -> dict[str, float]:
    names["ops"] = lazyops.ops
    assert repr(eval(ours, names)) == repr(eval(theirs, names))
    timers = {
        "value": timeit.Timer(ours, globals=names),
        "peer": timeit.Timer(theirs, globals=names),
    }
    rounds = [{side: timer.timeit(calls) for side, timer in timers.items()} for _ in range(41)]
    return {side: statistics.median(each[side] for each in rounds) / calls for side in timers}


def torch() -> dict[str, float]:
    import torch

    if not (path := Path("libmyns.so")).exists():
        frameworks.build_torch_library(path)
    lazyops.register(path, kind="torch", provides=["myns::*"])
    calls = "ops.myns.opaque(x)", "torch.ops.myns.opaque(x)"
    return in_turn(*calls, 2000, torch=torch, x=torch.ones(4))


def tvm_ffi() -> dict[str, float]:
    import tvm_ffi

    if not (path := Path("libadd.so").resolve()).exists():
        frameworks.build_tvm_library(path)
    lazyops.register(path)
    return in_turn("ops.add_one(1)", "module.add_one(1)", 20_000, module=tvm_ffi.load_module(path))


if __name__ == "__main__":
    serve(globals())
