import ctypes
import pickle

import pytest

import lazyops
from support import compile_library, is_mapped
from support.frameworks import cut_copy

SOURCE = "int calls; double half(double x) { calls++; return x / 2; }"


def test_functions_and_the_handle_load_it_on_first_use(tmp_path):
    path = compile_library(tmp_path / "libmy-math.so.2", SOURCE)
    registry = lazyops.Registry()
    library = registry.register(path, kind="ctypes")
    assert {"my_math::half", "my_math::CDLL"} <= set(registry.list_ops()) and not is_mapped(path)
    handle = registry.ops.my_math.CDLL()
    assert isinstance(handle, ctypes.CDLL) and library.state == "loaded"
    handle.half.argtypes, handle.half.restype = [ctypes.c_double], ctypes.c_double
    assert (
        registry.ops.my_math.half(3)
        == pickle.loads(pickle.dumps(registry.ops.my_math.half))(3)
        == 1.5
    )
    assert ctypes.c_int.in_dll(handle, "calls").value == 2


def test_a_broken_one_is_explained(tmp_path):
    whole = compile_library(tmp_path / "libwhole.so", "int gone(); int f() { return gone(); }")
    for path, reason in (
        (whole, "undefined_symbol"),
        (cut_copy(whole, tmp_path / "cut.so"), "truncated"),
    ):
        with pytest.raises(lazyops.LoadError) as caught:
            lazyops.Registry().register(path, kind="ctypes").load()
        assert caught.value.reason == reason
