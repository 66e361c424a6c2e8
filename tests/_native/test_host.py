"""The services that the host gives plugins, and the header that describes them."""

import itertools
import os
import subprocess

import numpy as np
import pytest

import lazyops
from lazyops._native import engine
from support import compile_library, run_python


@pytest.fixture(params=["blas", "matmul"])
def gemm(request, probe_registry):
    wants_blas = request.param == "blas"
    assert engine.use_blas(wants_blas) == wants_blas
    yield probe_registry.lookup("probe::Gemm")
    engine.use_blas(True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(3, 4, 5), (1, 1, 1), (2, 3, 0), (0, 3, 2), (90, 80, 70)]
)
def test_gemm(gemm, dtype, m, n, k):
    random = np.random.default_rng(0)
    a, b, c = (random.normal(size=shape).astype(dtype) for shape in [(m, k), (k, n), (m, n)])
    for flip_a, flip_b in itertools.product([False, True], repeat=2):
        inputs = a.T if flip_a else a, b.T if flip_b else b
        flips = {"flip_a": flip_a, "flip_b": flip_b}
        np.testing.assert_allclose(gemm(*inputs, c, beta=3, **flips), 2 * a @ b + 3 * c, atol=1e-4)
        np.testing.assert_allclose(gemm(*inputs, c * np.nan, beta=0, **flips), 2 * a @ b, atol=1e-4)


@pytest.mark.parametrize(("count", "grain"), [(0, 1), (1, 1), (7, 1), (1000, 300), (100_003, 10)])
def test_parallel_for_visits_each_item_once(probe_registry, count, grain):
    visits = probe_registry.ops.probe.Visit(np.zeros(count, np.int64), grain=grain)
    assert visits.tolist() == [1] * count


@pytest.mark.parametrize("limit", [1, 2])
def test_threads_start_on_demand_and_again_after_a_fork(probe_library, limit):
    printed = run_python(
        """
        import os, sys, pathlib, numpy as np, lazyops
        lazyops.register(sys.argv[1])

        def workers_after(grain):
            assert lazyops.ops.probe.Visit(np.zeros(1000, np.int64), grain=grain).all()
            names = pathlib.Path("/proc/self/task").glob("*/comm")
            print(sum(name.read_text() == "lazyops\\n" for name in names), flush=True)

        workers_after(1000), workers_after(10)
        if not os.fork():
            workers_after(1000), workers_after(10)
            os._exit(0)
        assert os.wait()[1] == 0
        """,
        probe_library,
        env={**os.environ, "OMP_NUM_THREADS": str(limit)},
    )
    workers = min(limit, len(os.sched_getaffinity(0))) - 1
    assert printed.split() == ["0", str(workers)] * 2


SOURCE = """
#include <lazyops.h>
static LzStatus one(LzCall *call) {
  LzTensor *y = call->host->output(call, 0, LZ_INT32, 0, NULL);
  if (!y || !LZ_HOST_HAS(call, add_gradient)) return LZ_FAILED;
  *(int32_t *)y->data = 1;
  return LZ_OK;
}
LZ_OPERATOR(one, "built::One() -> y", "The first.", .run = one);
LZ_OPERATOR(uno, "built::Uno() -> y", "A longer line, so that the compiler would pad.", .run = one);
"""


@pytest.mark.parametrize(
    ("cxx", "flags"),
    [
        (False, ["-std=c99", "-pedantic"]),
        (True, ["-fvisibility=hidden"]),
        (False, ["-O2", "-flto", "-fdata-sections", "-Wl,--gc-sections"]),
    ],
)
def test_the_header_builds_cleanly_and_its_manifest_survives(tmp_path, cxx, flags):
    path = tmp_path / "libbuilt.so"
    compile_library(path, SOURCE, "-Wall", "-Wextra", "-Werror", *flags, cxx=cxx)
    subprocess.run(["strip", "--strip-all", path], check=True)
    registry = lazyops.Registry()
    registry.register(path)
    assert (registry.ops.built.One(), registry.ops.built.Uno()) == (1, 1)


# Compiled plugins have these offsets built in. A new member goes last, in the struct and here.
RELEASED_LAYOUT = {
    "LzHost": "size fail attribute output update resize_rows set_string new_tensor clone_tensor "
    "give_output free_tensor scratch new_resource resource save_resource load_resource input_name "
    "output_name give_blob gemm parallel_for num_threads check_interrupt seed add_gradient",
    "LzOperator": "size run create destroy flags gradient choose_gradient device_type",
    "LzCall": "host state inputs num_inputs device stream",
    "LzTensor": "data device ndim shape strides byte_offset",
    "LzAttribute": "count ints floats strings",
    "LzResourceType": "size name destroy save restore",
    "LzSavedResource": "type content tensor",
    "LzGemm": "dtype m n k alpha beta a b c a_row_stride b_row_stride c_row_stride",
}


def test_the_released_layout_holds(tmp_path):
    assertions = [
        f'_Static_assert(offsetof({struct}, {member}) == {8 * index}, "{struct}.{member} moved");'
        for struct, members in RELEASED_LAYOUT.items()
        for index, member in enumerate(members.split())
    ]
    source = "\n".join(["#include <lazyops.h>", *assertions])
    assert compile_library(tmp_path / "liblayout.so", source).exists()
