import os
import subprocess
import sys
from importlib.metadata import entry_points

from support import run_python

PLUGIN = "lazyops.testing.pytest_plugin"
TESTS = """
import numpy as np, pytest
from lazyops.testing import OpCall, check_recording

@pytest.mark.parametrize("id", ["a/../b", "a_.._b"])
def test_relu(id):
    check_recording(OpCall("Relu", np.float32([-1, len(id)])))

class TestMore:
    def test_two(self):
        check_recording(OpCall("Abs", -1.0), "abs")
        check_recording(OpCall("Exp", -1.0), "exp")
"""


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", PLUGIN, *arguments]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_record_in_parallel_then_replay_or_skip(tmp_path):
    (tmp_path / "test_ops.py").write_text(TESTS)
    recording = run_pytest(tmp_path, "--lazyops-record", "-p", "xdist.plugin", "-n2")
    assert recording.returncode == 0, recording.stdout
    names = sorted(path.name for path in (tmp_path / "recordings").iterdir())
    assert names[:2] == ["test_ops.TestMore.test_two.abs.zip", "test_ops.TestMore.test_two.exp.zip"]
    assert len(names) == 4

    (tmp_path / "recordings").rename(tmp_path / "moved")
    (tmp_path / "moved" / names[0]).unlink()
    assert "1 failed, 2 passed" in run_pytest(tmp_path, "--lazyops-recordings=moved").stdout
    assert "3 passed" in run_pytest(tmp_path, "--lazyops-skip-recordings").stdout


def test_pytest_finds_the_plugin_and_it_imports_nothing_heavy():
    assert PLUGIN in [entry.value for entry in entry_points(group="pytest11")]
    loaded = run_python(f"import sys, {PLUGIN}; print(*sys.modules)").split()
    assert not {"numpy", "hypothesis", "google.protobuf", "lazyops._native.engine"} & set(loaded)
