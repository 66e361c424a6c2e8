"""The update operators against NumPy. Whole trajectories are compared with Caffe2's elsewhere."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lazyops
from lazyops import ops
from lazyops.testing import OpCall, check_reference
from support import run_python

RATE, ITER = np.float32([-0.1]), np.int64([4])
# Widths on both sides of one and two vectors, and nothing at all.
shapes = st.tuples(st.integers(0, 4), st.sampled_from([0, 1, 7, 8, 17, 35]))


def draw(shape, count):
    return np.random.default_rng(shape).uniform(0.1, 1, (count, *shape)).astype(np.float32)


@given(shapes)
def test_adam(shape):
    def adam(w, m, v, g, lr, k):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        step = np.sqrt(1 - 0.99 ** (k + 1)) / (1 - 0.9 ** (k + 1)) * m / (np.sqrt(v) + 1e-5)
        return w + lr * step, m, v, step

    check_reference(OpCall("Adam", *draw(shape, 4), RATE, ITER, beta2=0.99, num_outputs=4), adam)


@given(shapes, st.integers(2, 4))
def test_adagrad(shape, count):
    def adagrad(w, h, g, lr):
        g = g + 0.1 * w
        h = 0.5 * h + g * g
        scale = lr / (np.sqrt(h) + 1e-5)
        return (w + scale * g, h, scale, scale * g)[:count]

    call = OpCall("Adagrad", *draw(shape, 3), RATE, decay=0.5, weight_decay=0.1, num_outputs=count)
    check_reference(call, adagrad)


@given(shapes)
def test_wngrad(shape):
    def wngrad(w, b, g, lr):
        return w + lr / b * g, b + (g * g).sum() / b, lr / b, lr / b * g

    w, g = draw(shape, 2)
    check_reference(OpCall("Wngrad", w, np.float32([2]), g, RATE, num_outputs=4), wngrad)


@given(shapes, st.booleans())
def test_momentum_step(shape, nesterov):
    def momentum(g, m, lr):
        new = 0.9 * m + lr * g
        return 1.9 * new - 0.9 * m if nesterov else new, new

    call = OpCall("MomentumSGD", *draw(shape, 2), RATE, momentum=0.9, nesterov=nesterov)
    check_reference(call, momentum)


@given(shapes)
def test_rms_prop(shape):
    def rms_prop(g, s, m, lr):
        s = s + 0.1 * (g * g - s)
        m = 0.5 * m + lr * g / np.sqrt(s + 1e-5)
        return m, s, m

    check_reference(OpCall("RmsProp", *draw(shape, 3), RATE, momentum=0.5), rms_prop)


@given(shapes, st.booleans())
def test_ftrl_with_its_rate_as_an_input(shape, grouped):
    def ftrl(w, nz, g, alpha):
        n = nz[..., 0] + g * g
        z = nz[..., 1] + g - w * (np.sqrt(n) - np.sqrt(nz[..., 0])) / alpha
        size, limit = (np.sqrt((z * z).sum(0)), 0.7 * len(w) ** 0.5) if grouped else (abs(z), 0.7)
        kept = np.maximum(1 - limit / np.maximum(size, 1e-9), 0)
        return -z * kept / ((1 + np.sqrt(n)) / alpha + 0.001), np.stack([n, z], -1)

    w, n, z, g = draw(shape, 4)
    inputs = w, np.stack([n, z], -1), g, np.float32(0.5)
    check_reference(OpCall("GFtrl" if grouped else "Ftrl", *inputs, lambda1=0.7), ftrl)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_repeated_indices_are_updated_in_turn(dtype):
    w, m, v, g = draw((4, 17), 4)
    indices = np.array([[2, 0], [2, 2]], dtype)
    *actual, steps = ops.SparseAdam(
        w, m, v, indices, g.reshape(2, 2, 17), RATE, ITER, num_outputs=4
    )
    for entry, row in enumerate(indices.flat):
        inputs = w[row], m[row], v[row], g[entry], RATE, ITER
        w[row], m[row], v[row], step = ops.Adam(*inputs, num_outputs=4)
        assert_array_equal(steps.reshape(4, 17)[entry], step)
    assert_array_equal(actual, [w, m, v])


def test_row_wise_adam_reports_its_step():
    w, m, g = draw((3, 9), 3)
    inputs = w, m, np.ones(3, np.float32), [2, 0], g[:2], RATE, ITER
    new_w, _, _, step = ops.RowWiseSparseAdam(*inputs, num_outputs=4)
    assert_allclose(new_w[[2, 0]], w[[2, 0]] + RATE * step, atol=1e-6)


def test_a_moment_without_gradients_decays_to_exactly_zero():
    net = lazyops.Net()
    net.Adam(["w", "m", "v", "g", "lr", "k"], ["w", "m", "v"], beta2=0.9)
    workspace = lazyops.Workspace()
    workspace.update(zip("wmv", draw((11,), 3), strict=True), lr=RATE, k=ITER)
    workspace["g"] = np.zeros(11, np.float32)
    workspace.create_net(net).run(1000)
    assert not workspace["m"].any()
    assert not workspace["v"].any()


def test_threads_change_no_bit():
    program = """
        import hashlib
        import numpy as np
        from lazyops import ops

        w, m, v, g = np.random.default_rng(0).random((4, 301, 700), np.float32)
        results = *ops.Adam(w, m, v, g, [-0.1], [3]), *ops.GFtrl(w, np.stack([m, v], -1), g)
        print(hashlib.sha256(b"".join(map(np.ndarray.tobytes, results))).hexdigest())
    """
    one, three = (run_python(program, env={**os.environ, "OMP_NUM_THREADS": n}) for n in "13")
    assert one == three


X = np.ones((3, 2), np.float32)
ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("Adam", (X, X, X, X[:2], RATE, ITER), r"grad must be as large as .*\[3, 2\]"),
        ("Adam", (X, X[:2], X, X, RATE, ITER), "moment_1 must have 6 elements"),
        ("Adam", (X, X, X, X, X, ITER), "lr must have one element"),
        ("Adam", (X, X, X, X, RATE, [-1]), "iter is out of range: -1"),
        ("Adam", (X, X, X, X, RATE, ONE), "iter must be int64"),
        ("Adagrad", (X.astype(np.float64), X, X, RATE), "param must be float32"),
        ("SparseAdagrad", (X, X, [0, 1], X, RATE), "grad must have 2 rows of 2 elements"),
        ("SparseAdagrad", (X, X, ONE, X[:1], RATE), "indices must be int32 or int64"),
        ("SparseAdagrad", (np.float32(1), ONE, [0], ONE, RATE), "needs a tensor with rows"),
        ("RowWiseSparseAdagrad", (X, X, [0], X[:1], RATE), "one element for each of the 3 rows"),
        ("RowWiseCounter", ([0], np.ones(3), [2], ITER), "one element for each row"),
        ("Ftrl", (X, X, X), "nz must have 12 elements"),
        ("Storm", (X, X, X, X, RATE), "grad_sq_sum must have size 1"),
        ("YellowFin", (X, X, ONE, ONE, X, X, X, X, X, ITER), "curv_win must have size 20"),
        ("YellowFin", (X, X, ONE, ONE, X, X, X, X, X, [0]), "iter must be at least 1"),
    ],
)
def test_bad_input_is_named(name, inputs, message):
    with pytest.raises(lazyops.OpError, match=message):
        lazyops.lookup(name)(*inputs)
