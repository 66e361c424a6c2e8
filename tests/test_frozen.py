"""Programs that are frozen into one executable."""

import subprocess
import sys

import lazyops
from support.libraries import constructor, write_plugin

PROGRAM = """
import sys, lazyops
open("runs", "a").write(".")
lazyops.set_error_handler(lambda error: print(error.reason))
lazyops.register("libcrash.so", isolate=60), lazyops.register("libsound.so", isolate=60)
lazyops.refresh()
print(lazyops.ops.Add(1, 2), lazyops.ops.Sound())
print(lazyops.register_module("absent", fallbacks="colorsys", isolate=True).module.__name__)
net, workspace = lazyops.Net(), lazyops.Workspace()
net.ConstantFill([], "y", shape=[1], value=4.0)
workspace.run(net)
print(workspace["y"], lazyops.has_op("Python"))
"""


def test_pyinstaller_keeps_the_plugins_and_a_trial_does_not_run_the_program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    write_plugin(tmp_path / "libcrash.so", "Crash", extra=constructor("abort()"))
    write_plugin(tmp_path / "libsound.so", "Sound", value=7)
    freeze = [sys.executable, "-m", "PyInstaller", "--hidden-import=colorsys", "program.py"]
    frozen = subprocess.run(freeze, cwd=tmp_path, capture_output=True, text=True)
    assert frozen.returncode == 0, frozen.stderr
    environment = {"XDG_CACHE_HOME": str(tmp_path)}
    printed = subprocess.check_output("dist/program/program", cwd=tmp_path, env=environment)
    assert printed.decode().splitlines() == ["init_crash", "3 7", "colorsys", "[4.] True"]
    assert (tmp_path / "runs").read_text() == "."


def test_a_program_that_is_frozen_without_the_hook_is_not_started_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    registry, errors = lazyops.Registry(), []
    registry.set_error_handler(errors.append)
    registry.register(write_plugin(tmp_path / "liba.so", "A"), isolate=True).load()
    assert [(error.reason, "frozen" in error.detail) for error in errors] == [
        ("trial_failed", True)
    ]
