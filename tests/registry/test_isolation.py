import os
import sys
import time

import pytest

import lazyops
from lazyops.registry.trial import try_in_child
from support import compile_library, is_mapped, run_python
from support.faults import CASES
from support.libraries import COUNT_START, constructor, python_op, write_module, write_plugin

LOAD_ISOLATED = "import lazyops, sys; lazyops.register(sys.argv[1], isolate=True).load()"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_fault_reaches_the_handler_once(case, tmp_path, registry, errors, monkeypatch):
    monkeypatch.setenv("LAZYOPS_ISOLATE_TIMEOUT", "0.5" if case.reason == "init_hang" else "60")
    broken = registry.register(case.build(tmp_path / "broken"), isolate=case.needs_isolation)
    registry.register(write_plugin(tmp_path / "libhealthy.so", "Answer", value=42))
    assert registry.ops.Answer() == 42
    registry.refresh()
    assert errors == [broken.error]
    assert (broken.state, broken.error.reason) == ("failed", case.reason)
    assert case.unmentioned(broken.error, tmp_path) == []
    assert broken.error.hint


def test_a_library_that_passes_is_loaded(tmp_path, registry, starts):
    path = write_plugin(tmp_path / "liba.so", "A", value=3, extra=constructor(COUNT_START))
    registry.register(path, isolate=True)
    assert registry.ops.A() == 3
    assert starts() == 2


def test_exiting_with_status_zero_is_no_pass(tmp_path, registry):
    path = write_plugin(
        tmp_path / "liba.so", "A", extra=constructor('puts("\\033[2Jbye"); exit(0)')
    )
    with pytest.raises(lazyops.LoadError, match=r"status 0.*last words: \\x1b\[2Jbye") as caught:
        registry.register(path, isolate=True).load()
    assert caught.value.reason == "init_exit"
    assert not is_mapped(path)


def test_a_hang_that_floods_its_output_is_killed_at_the_given_limit(tmp_path, registry):
    body = 'for (;;) fprintf(stderr, "pid %d ", getpid())'
    path = write_plugin(tmp_path / "liba.so", "A", extra=constructor(body))
    with pytest.raises(lazyops.LoadError, match=r"timed out after 0\.3 s") as caught:
        registry.register(path, isolate=0.3).load()
    assert len(caught.value.detail) < 1200
    with pytest.raises(ProcessLookupError):
        os.kill(int(caught.value.detail.split("pid ")[2]), 0)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_ends_the_trial_and_leaves_the_library_pending(tmp_path, registry, errors):
    body = "kill(getppid(), SIGINT); for (;;) pause()"
    library = registry.register(
        write_plugin(tmp_path / "liba.so", "A", extra=constructor(body)), isolate=600
    )
    with pytest.raises(KeyboardInterrupt):
        registry.lookup("A")
    assert (library.state, errors) == ("pending", [])


def test_the_child_replays_what_is_loaded_and_sees_a_double_registration(
    tmp_path, registry, errors
):
    # Only its soname leads to this library, so a child without it would refuse both plugins.
    core = compile_library(
        tmp_path / "hidden_core.so",
        "#include <stdlib.h>\n#include <stdio.h>\nstatic int taken;"
        'void enrol(void) { if (taken++) { fputs("registered twice", stderr); abort(); } }',
        f"-Wl,-soname,libcore{os.getpid()}.so",
    )
    options = {"extra": "void enrol(void);" + constructor("enrol()"), "flags": [str(core)]}
    for name in "AB":
        path = write_plugin(tmp_path / f"lib{name}.so", name, value=1, **options)
        registry.register(path, requires=[core], isolate=True)
    assert registry.ops.A() == 1
    assert not registry.has_op("B")
    assert [error.reason for error in errors] == ["init_crash"]
    assert "registered twice" in errors[0].detail


def test_the_child_has_the_symbols_that_others_made_global(tmp_path):
    base = compile_library(tmp_path / "libbase.so", "int base(void) { return 1; }")
    extra = "int base(void); int use(void) { return base(); }"
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL);" + LOAD_ISOLATED
    run_python(script, write_plugin(tmp_path / "liba.so", "A", extra=extra), base)


def test_a_loaded_library_that_cannot_be_replayed_is_not_held_against_another(tmp_path):
    body = 'if (!getenv("READY")) abort()'
    fussy = write_plugin(tmp_path / "libfussy.so", "Fussy", extra=constructor(body))
    script = (
        "import ctypes, os, sys; os.environ['READY'] = '1'; ctypes.CDLL(sys.argv[2]);"
        "del os.environ['READY'];" + LOAD_ISOLATED
    )
    run_python(script, write_plugin(tmp_path / "liba.so", "A"), fussy)


def test_a_pass_is_remembered_until_the_file_or_its_company_changes(tmp_path, starts):
    path = write_plugin(tmp_path / "liba.so", "A", extra=constructor(COUNT_START))

    def trials(script=LOAD_ISOLATED, *arguments):
        before = starts()
        run_python(script, path, *arguments)
        return starts() - before - 1

    assert (trials(), trials()) == (1, 0)
    # Rewritten in place, with its size and mtime as before: only the ctime tells.
    status = path.stat()
    time.sleep(0.02)
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert trials() == 1
    other = write_plugin(tmp_path / "libother.so", "Other")
    assert trials(
        "import lazyops, sys; lazyops.register(sys.argv[2]).load();" + LOAD_ISOLATED, other
    )
    (record,) = (tmp_path / "cache" / "lazyops" / "trials").iterdir()
    record.write_text("[")
    assert trials() == 1


def test_the_environment_can_isolate_every_library(tmp_path, registry, errors, monkeypatch):
    monkeypatch.setenv("LAZYOPS_ISOLATE", "1")
    registry.register(write_plugin(tmp_path / "liba.so", "A", extra=constructor("abort()")))
    registry.refresh()
    assert [error.reason for error in errors] == ["init_crash"]


@pytest.mark.parametrize("executable", ["/bin/false", "/nowhere/python"])
def test_a_trial_that_cannot_run_is_not_a_pass(executable, tmp_path, registry, errors, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable)
    registry.register(write_plugin(tmp_path / "liba.so", "A"), isolate=True).load()
    assert [error.reason for error in errors] == ["trial_failed"]


def test_a_trial_tells_the_operators_of_a_module_without_importing_it(tmp_path):
    name = write_module(tmp_path, python_op("acme::A"))
    assert try_in_child(name, "python")["acme::A", ""].signature.startswith("acme::A()")
    assert name not in sys.modules


def test_last_words_include_what_printf_had_not_flushed(tmp_path, registry, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    body = 'printf("no licence file"); abort()'
    path = write_plugin(tmp_path / "liba.so", "A", extra=constructor(body))
    with pytest.raises(lazyops.LoadError, match=r"SIGABRT.*last words: no licence file"):
        registry.register(path, isolate=True).load()


def test_a_trial_needs_no_memfd(tmp_path, registry, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # As on conda-forge's Python.
    registry.register(write_plugin(tmp_path / "liba.so", "A", value=1), isolate=True)
    assert registry.ops.A() == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda patch: patch.delattr(os, "pipe"),
        lambda patch: patch.setattr(sys, "executable", None),
        lambda patch: patch.setattr(sys, "executable", "a\0b"),
        lambda patch: patch.setenv("LAZYOPS_ISOLATE_TIMEOUT", "soon"),
    ],
)
def test_any_failure_to_set_up_a_trial_is_a_load_error(spoil, tmp_path, registry, errors):
    registry.register(write_plugin(tmp_path / "liba.so", "A"), isolate=True)
    with pytest.MonkeyPatch.context() as patch:
        spoil(patch)
        assert not hasattr(registry.ops, "A")
    assert [error.reason for error in errors] == ["trial_failed"]
