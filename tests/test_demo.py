import subprocess
import sys

from support import ROOT


def test_the_demo_shows_what_loads_when(tmp_path):
    command = [sys.executable, ROOT / "examples" / "demo.py"]
    shown = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    steps = [line for line in shown.stdout.splitlines() if "mapped:" in line]
    assert steps[0].endswith("nothing")
    assert ["libacme.so" in step for step in steps[-2:]] == [False, True]
    assert not any("libbroken.so" in step for step in steps)
    assert "of 360 digits are right" in shown.stdout
    assert "reason 'truncated'" in shown.stdout
