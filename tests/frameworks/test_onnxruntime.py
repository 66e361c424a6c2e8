import contextlib
import io
import pickle
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import lazyops
from lazyops.frameworks.onnxruntime.model import custom_operators
from support import DIGITS, compile_library, is_mapped, run_python
from support.frameworks import cut_copy, onnx_extensions_library, onnx_model, upper_case_node

EXTENSIONS = onnx_extensions_library()
UPPER = onnx_model(upper_case_node())
PROVIDES = ["ai.onnx.contrib::*"]


def upper(options):
    import onnxruntime

    return onnxruntime.InferenceSession(UPPER, options).run(None, {"x": ["ab"]})[0].tolist()


def stand_in(path, body="return 0;"):
    source = f"#include <stdlib.h>\nvoid *RegisterCustomOps(void *options, void *api) {{ {body} }}"
    return compile_library(path, source)


@pytest.mark.parametrize("provides", [PROVIDES, None])
def test_a_new_process_loads_just_what_a_model_needs(tmp_path, provides):
    registry = lazyops.Registry()
    registry.register(stand_in(tmp_path / "libother.so"), provides=provides and ["com.other::*"])
    registry.register(EXTENSIONS, provides=provides)
    (tmp_path / "snapshot").write_bytes(pickle.dumps(registry.snapshot()))
    (tmp_path / "upper.onnx").write_bytes(UPPER)
    built_in = helper.make_node("Tokenizer", ["x"], ["y"], domain="com.microsoft")
    (tmp_path / "plain.onnx").write_bytes(onnx_model(built_in))
    printed = run_python(
        """
        import os, pickle, sys, lazyops
        del os.environ["ORT_DISABLE_TELEMETRY"]  # lazyops sets it before it imports the runtime.
        libraries = pickle.load(open("snapshot", "rb")).restore()
        mapped = lambda: [each.path in open("/proc/self/maps").read() for each in libraries]
        assert "onnxruntime" not in sys.modules
        lazyops.onnx_session_options("plain.onnx")
        print(mapped(), os.environ["ORT_DISABLE_TELEMETRY"])
        import onnxruntime
        for _ in range(3):
            options = lazyops.onnx_session_options("upper.onnx")
            result = onnxruntime.InferenceSession("upper.onnx", options).run(None, {"x": ["ab"]})
        print(mapped(), result[0][0], lazyops.load_for("upper.onnx") == libraries[1:])
        """,
        cwd=tmp_path,
    )
    assert printed.splitlines() == ["[False, False] 1", "[False, True] AB True"]


def test_a_cut_file_and_a_copy(tmp_path):
    registry, errors = lazyops.Registry(), []
    registry.set_error_handler(errors.append)
    registry.register(cut_copy(EXTENSIONS, tmp_path / "libcut.so"), provides=PROVIDES)
    with pytest.raises(lazyops.UnknownOpError, match=r"ai\.onnx\.contrib::StringUpper.*truncated"):
        lazyops.onnx_session_options(UPPER, registry=registry)
    registry.register(EXTENSIONS, provides=PROVIDES)
    copy = registry.register(shutil.copy(EXTENSIONS, tmp_path / "libcopy.so"), provides=PROVIDES)
    registry.refresh()
    assert upper(lazyops.onnx_session_options(UPPER, registry=registry)) == ["AB"]
    assert len(errors) == 1 and copy.state == "loaded" and not is_mapped(copy.path)


def test_an_operator_that_nothing_has():
    registry = lazyops.Registry()
    registry.register(EXTENSIONS, provides=PROVIDES)
    model = onnx_model(helper.make_node("Nope", ["x"], ["y"], domain="ai.onnx.contrib"))
    with pytest.raises(lazyops.UnknownOpError, match=r"'ai\.onnx\.contrib::Nope' of version 1"):
        lazyops.onnx_session_options(model, registry=registry)


def test_an_unregistered_package_that_has_the_operator_is_named():
    with pytest.raises(lazyops.UnknownOpError, match=r"onnxruntime.extensions \S+ has .*Upper in"):
        lazyops.onnx_session_options(UPPER, registry=lazyops.Registry())


def test_isolation_covers_the_registration(tmp_path):
    library = lazyops.Registry().register(stand_in(tmp_path / "libx.so", "abort();"), isolate=True)
    with pytest.raises(lazyops.LoadError, match="SIGABRT"):
        library.load()


@pytest.mark.parametrize("command", ["inspect", "check"])
def test_the_command_line(command):
    printed = subprocess.check_output(
        [sys.executable, "-m", "lazyops", command, "--json", EXTENSIONS]
    )
    assert EXTENSIONS.name.encode() in printed


def test_operators_in_subgraphs_and_functions_are_found():
    inner = helper.make_node("Inner", [], ["z"], domain="deep")
    branch = helper.make_graph([inner], "branch", [], [])
    function = helper.make_function("local", "Wrapped", ["x"], ["y"], [upper_case_node()], [])
    model = onnx_model(
        helper.make_node("If", ["x"], ["z"], then_branch=branch),
        helper.make_node("Wrapped", ["x"], ["y"], domain="local"),
        functions=[function],
    )
    names = [operator.name for operator in custom_operators(io.BytesIO(model))]
    assert names == ["ai.onnx.contrib::StringUpper", "deep::Inner"]


@given(st.integers(0, len(UPPER)), st.binary(max_size=12))
def test_a_damaged_model_gives_nothing_but_value_error(position, junk):
    with contextlib.suppress(ValueError):
        assert (
            len(custom_operators(io.BytesIO(UPPER[:position] + junk + UPPER[position + 1 :]))) < 2
        )


def test_other_files():
    with pytest.raises(ValueError, match="cut off"):
        lazyops.onnx_session_options(UPPER[:30])
    with pytest.raises(ValueError, match=r"predict_net\.pb': it is not an ONNX model"):
        lazyops.onnx_session_options(DIGITS / "predict_net.pb")
