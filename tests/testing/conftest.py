import numpy as np
import pytest

import lazyops

OPERATORS = """
import numpy as np
from lazyops import op


@op("kit::Cube(x) -> y", gradient="kit::CubeGradient(x, y.grad; slope=3.0) -> x.grad")
def cube(x):
    return x**3


@op("kit::CubeTooSteep(x) -> y", gradient="kit::CubeGradient(x, y.grad; slope=3.2) -> x.grad")
def cube_too_steep(x):
    return x**3


@op("kit::CubeGradient(x, dy; float slope) -> dx")
def cube_gradient(x, dy, *, slope):
    return slope * x**2 * dy


@op("kit::Reverse(x) -> y", gradient="x.grad = y.grad")
def reverse_with_unreversed_gradient(x):
    return x[::-1]


@op("kit::Plus(a, b) -> y", gradient="a.grad = y.grad")
def plus_that_forgets_b(a, b):
    return a + b


@op("kit::Total(x) -> y", gradient="x.grad = y.grad")
def total_with_unspread_gradient(x):
    return np.asarray(x.sum())


@op("kit::Positives(x) -> y")
def positives(x):
    return x[x > 0]
"""


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """Operators in the namespace `kit`, most of them with a faulty gradient."""
    folder = tmp_path_factory.mktemp("kit")
    (folder / "kit_operators.py").write_text(OPERATORS)
    registry = lazyops.Registry()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        registry.register_module("kit_operators").load()
    return registry


@pytest.fixture
def x():
    return np.array([0.5, -1.0, 2.0, 1.5], np.float32)
