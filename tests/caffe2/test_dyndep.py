"""These functions act on the default registry, so each test has a process of its own."""

import os
import sys
import textwrap

import pytest

from lazyops.caffe2.python import extension_loader
from support import compile_library, run_python

SOURCE = """
#include <lazyops.h>
static LzStatus run(LzCall *call) { return call->host->update(call, 0, 0) ? LZ_OK : LZ_FAILED; }
LZ_OPERATOR(same, "Same(x) -> y", "Copies x.", .run = run);
"""
PRELUDE = """
import sys
import lazyops
from lazyops.caffe2 import core, dyndep, lazy, lazy_dyndep, workspace
good, empty = sys.argv[1:]

def is_loaded():
    return good in open("/proc/self/maps").read()

def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dyndep")
    paths = compile_library(folder / "libsame.so", SOURCE), folder / "empty"
    paths[1].touch()
    return lambda source: run_python(PRELUDE + textwrap.dedent(source), *paths)


def test_a_registered_library_loads_when_its_operator_is_named(run):
    run("""
        lazy_dyndep.RegisterOpsLibrary(good)
        lazy_dyndep.RegisterOpsLibrary(good)
        net = core.Net("net")
        core.CreateOperator("Same", "x", "y")
        workspace.FeedBlob("x", b"value")
        assert core.IsOperator("Relu") and "Same" in workspace.RegisteredOperators()
        assert not is_loaded() and dyndep.GetImportedOpsLibraries() == set()
        net.Same("x", "y")
        assert is_loaded() and dyndep.GetImportedOpsLibraries() == {good}
        workspace.RunNetOnce(net)
        assert workspace.FetchBlob("y") == b"value"
    """)


def test_an_eager_load_happens_at_once_and_raises_oserror(run):
    run("""
        assert isinstance(raised(dyndep.InitOpsLibrary, empty), OSError)
        assert isinstance(raised(dyndep.InitOpsLibrary, empty), OSError)
        dyndep.InitOpsLibrary(good)
        assert is_loaded() and lazy_dyndep.GetImportedOpsLibraries() == {good}
    """)


def test_a_raising_handler_comes_out_of_each_kind_of_trigger_once(run):
    run("""
        import shutil
        def handler(error):
            raise
        lazy_dyndep.SetErrorHandler(handler)
        triggers = [
            core.RefreshRegisteredOperators,
            lambda: core.GlobalInit(["program"]),
            lambda: core.IsOperator("Relu"),
            lambda: core.IsOperatorWithEngine("Relu", "DEFAULT"),
            lambda: core.Net("net").Relu,
            lambda: dir(core.Net("net")),
            lambda: workspace.CreateNet(core.Net("net")),
            lambda: dyndep.InitOpsLibrary(good),
        ]
        calls = []
        lazy.RegisterLazyImport(lambda: calls.append(1))
        for number, trigger in enumerate(triggers):
            lazy_dyndep.RegisterOpsLibrary(shutil.copy(empty, f"{empty}{number}"))
            core.RefreshRegisteredOperators(trigger_lazy=False)
            assert isinstance(raised(trigger), lazyops.LoadError), number
            calls.clear()
            trigger()
            assert calls == [1], number
    """)


def test_build_labels_stand_for_plugins_and_other_missing_paths_are_ignored(run):
    printed = run("""
        lazy_dyndep.SetErrorHandler(sys.exit)
        lazy_dyndep.RegisterOpsLibrary("@/caffe2/caffe2/contrib/gloo:gloo_ops")
        lazy_dyndep.RegisterOpsLibrary("no/such.so")
        dyndep.InitOpsLibrary("@/caffe2/caffe2/distributed:file_store_handler_ops")
        loaded = [library for library in lazyops.libraries() if library.state == "loaded"]
        assert any("FileStoreHandlerCreate" in library.ops for library in loaded)
        core.RefreshRegisteredOperators()
    """)
    assert printed == "Ignoring no/such.so as it is not a valid file.\n"


def test_the_dlopen_guard_restores_the_flags_after_an_error():
    before = sys.getdlopenflags()
    with pytest.raises(KeyError), extension_loader.DlopenGuard():
        assert sys.getdlopenflags() == before | os.RTLD_GLOBAL
        raise KeyError
    assert sys.getdlopenflags() == before
