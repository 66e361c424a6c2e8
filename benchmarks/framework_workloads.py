"""A call through lazyops, and the same call as the framework's users write it, in one process."""

import statistics
import sys
import timeit
from pathlib import Path

from timing import serve

import lazyops

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support import compile_library, frameworks
from support.kernels import scaffold_source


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


def register_scale() -> None:
    if not (path := Path("libacme.so")).exists():
        compile_library(path, scaffold_source(), "-O3")
    lazyops.register(path)


def to_torch() -> dict[str, float]:
    """The peer has the same schema and reaches the kernel in the same way."""
    import torch
    from torch.utils.dlpack import from_dlpack, to_dlpack

    register_scale()
    kernel = lazyops.lookup("acme::Scale")

    @torch.library.custom_op("by_hand::scale", mutates_args=())
    def by_hand(x: torch.Tensor, *, factor: float = 1.0) -> torch.Tensor:
        [y] = kernel.call_dlpack([to_dlpack(x.contiguous())], 1, {"factor": factor})
        return from_dlpack(y)

    calls = "ours(x, factor=2.0)", "by_hand(x, factor=2.0)"
    ours = lazyops.to_torch("acme::Scale")
    return in_turn(*calls, 2000, ours=ours, by_hand=by_hand, x=torch.ones(4))


def to_jax() -> dict[str, float]:
    import jax

    register_scale()
    if not (path := Path("libhandlers.so")).exists():
        frameworks.build_xla_library(path, "-O3")
    lazyops.register(path)
    x, scale = jax.numpy.ones(4), lazyops.to_jax("acme::Scale")
    ours = jax.jit(lambda x: scale(x, factor=2.0))
    by_hand = jax.jit(lambda x: lazyops.ops.scale_by_hand(x)(x, factor=2.0))
    calls = "ours(x).block_until_ready()", "by_hand(x).block_until_ready()"
    return in_turn(*calls, 2000, ours=ours, by_hand=by_hand, x=x)


if __name__ == "__main__":
    serve(globals())
