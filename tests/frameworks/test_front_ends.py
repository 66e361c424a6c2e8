"""to_torch and to_jax. Their cases register operators for good, so each set has its own process."""

import os
from pathlib import Path

import pytest

from support import ROOT, run_pytest, run_python
from support.kernels import build_kernels


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_cases(framework, tmp_path):
    environment = {**os.environ, "LAZYOPS_LIBRARIES": str(build_kernels(tmp_path))}
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "inductor")
    environment["OMP_NUM_THREADS"] = "1"  # On a busy machine, threads wait for each other.
    cases = Path(__file__).with_name("apart") / f"{framework}_cases.py"
    assert run_pytest(cases, "--basetemp", tmp_path / "cases", cwd=ROOT, env=environment) > 10


def test_naming_them_imports_no_framework():
    program = "import sys; from lazyops import *; print({'torch', 'jax'} & sys.modules.keys())"
    assert run_python(program).strip() == "set()"
