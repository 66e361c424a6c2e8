import multiprocessing
import shutil
import subprocess
import sys

import pytest

import lazyops
from support import compile_library, is_mapped, run_python
from support.frameworks import build_tvm_library, cut_copy


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_tvm_library(tmp_path_factory.mktemp("tvm") / "libadd.so.1")


def test_names_are_known_before_the_framework_is_imported(library):
    printed = run_python(
        """
        import sys, lazyops
        library = lazyops.register(sys.argv[1])
        print(*library.describe(), "add_one" in lazyops.list_ops(), "tvm_ffi" in sys.modules)
        print(lazyops.ops.Add(1, 2), sys.argv[1] in open("/proc/self/maps").read())
        print(lazyops.ops.add_one(41), library.kind, type(lazyops.ops.add_one).__module__)
        """,
        library,
    )
    assert printed.splitlines() == [
        "('add_one', '') True False",
        "3 False",
        "42 tvm_ffi tvm_ffi.core",
    ]


def test_a_cut_file_and_a_copy(library, tmp_path):
    registry, errors = lazyops.Registry(), []
    registry.set_error_handler(errors.append)
    registry.register(cut_copy(library, tmp_path / "libcut.so"), kind="tvm_ffi")
    registry.register(library, isolate=True)
    copy = registry.register(shutil.copy(library, tmp_path / "libcopy.so"))
    assert registry.ops.add_one(1) == 2
    assert [error.reason for error in errors] == ["truncated"]
    assert copy.state == "loaded" and not is_mapped(copy.path)


def test_a_spawned_worker(library):
    registry = lazyops.Registry()
    registry.register(library)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(registry.ops.add_one, [1, 2]) == [2, 3]


def test_an_undefined_symbol_fails_the_load_and_not_the_first_call(tmp_path):
    source = "int missing_kernel(void); int __tvm_ffi_run(void) { return missing_kernel(); }"
    path = compile_library(tmp_path / "libbroken.so", source)
    with pytest.raises(lazyops.LoadError, match="missing_kernel") as caught:
        lazyops.Registry().register(path).load()
    assert caught.value.reason == "undefined_symbol"
    checked = subprocess.run([sys.executable, "-m", "lazyops", "check", path], capture_output=True)
    assert checked.returncode and b"missing_kernel" in checked.stdout


@pytest.mark.parametrize("kind", ["tvm_ffi", "onnxruntime"])
def test_the_wrong_kind(probe_library, kind):
    with pytest.raises(lazyops.LoadError, match="exports no") as caught:
        lazyops.Registry().register(probe_library, kind=kind).load()
    assert caught.value.reason == "wrong_kind"
