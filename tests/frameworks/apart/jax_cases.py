import os
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lazyops
from lazyops import OpError, to_jax
from support import is_mapped
from support.frameworks import build_xla_library, cut_copy
from support.kernels import DIFFERENTIABLE, arrays

REFERENCES = {
    "acme::Scale": lambda x: 3 * x,
    "FC": lambda x, w, b: x @ w.T + b,
    "Softmax": jax.nn.softmax,
    "Conv": lambda x, w, b: jax.lax.conv(x, w, (2, 2), [(1, 1), (1, 1)]) + b[:, None, None],
}
X = np.float32([1, 2, 3])


def assert_alike(function, reference, inputs, tolerance=1e-5):
    """In their values, and in the gradients of a loss."""

    def results(each):
        loss = lambda *inputs: jnp.sin(each(*inputs)).sum()  # noqa: E731
        gradients = jax.jit(jax.grad(loss, range(len(inputs))))(*inputs)
        return [jax.jit(each)(*inputs), *gradients]

    for actual, expected in zip(results(function), results(reference), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(np.float32(actual), np.float32(expected), tolerance, tolerance)


def test_the_first_call_loads_the_library():
    scale = to_jax("acme::Scale")
    assert not is_mapped(os.environ["LAZYOPS_LIBRARIES"])
    assert pickle.loads(pickle.dumps(scale))([1.0, 2.0], factor=2).tolist() == [2, 4]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_jit_grad_and_vmap(name):
    shapes, attributes = DIFFERENTIABLE[name]
    function = lambda *inputs: to_jax(name)(*inputs, **attributes)  # noqa: E731
    assert_alike(function, REFERENCES[name], arrays(*shapes, dtype=np.float32))
    axes = (0, *[None] * len(shapes[1:]))
    stacked = arrays((4, *shapes[0]), *shapes[1:], dtype=np.float32)
    assert_alike(jax.vmap(function, axes), jax.vmap(REFERENCES[name], axes), stacked)


def test_the_compiled_call_runs_no_python():
    program = jax.jit(jax.grad(lambda x: to_jax("Sqr")(x).sum())).lower(X)
    assert "custom_call @lazyops" in program.as_text() and "callback" not in program.as_text()
    function, frames, x = program.compile(), [], jnp.asarray(X)
    function(x)
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_filename))
    result = function(x)
    sys.setprofile(None)
    assert result.tolist() == [2, 4, 6]
    assert not [name for name in frames if name.startswith(tuple(lazyops.__path__))]


@pytest.mark.parametrize(
    ("name", "call", "reference", "shapes"),
    [
        ("Sum", lambda op, a, b: op(a, b, a), lambda a, b: 2 * a + b, [(3,), (3,)]),
        ("Mul", lambda op, a, b: op(a, b), jnp.multiply, [(2, 3), (3,)]),
        ("Concat", lambda op, *x: op(*x), lambda *x: jnp.concatenate(x, 1), [(2, 1), (2, 3)]),
        ("Split", lambda op, x: to_jax("Split", num_outputs=2)(x)[1], lambda x: x[:, 1:], [(3, 2)]),
        ("Gather", lambda op, x: op(x, [2, 2]), lambda x: x[np.array([2, 2])], [(3, 2)]),
        ("StopGradient", lambda op, x: op(x), jax.lax.stop_gradient, [(3,)]),
        ("Relu", lambda op, x: op(x), jax.nn.relu, [(0, 3)]),
        ("flawed::BareGradient", lambda op, x: op(x), jnp.copy, [(3,)]),
    ],
)
def test_other_forms_of_signature_and_rule(name, call, reference, shapes):
    assert_alike(lambda *x: call(to_jax(name), *x), reference, arrays(*shapes, dtype=np.float32))


def test_a_gradient_that_has_a_rule_is_differentiated_again():
    assert jax.grad(jax.grad(lambda x: to_jax("acme::Scale")(x, factor=3.0) ** 2))(1.0) == 18


def test_bfloat16():
    def reference(x, weight):
        x = x.astype(np.float32)
        return (x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True)) * weight).astype(weight.dtype)

    inputs = arrays((3, 8), (8,), dtype=jnp.bfloat16)
    assert_alike(to_jax("example::RMSNorm"), reference, inputs, 3e-2)


def test_attributes_engines_and_given_outputs():
    fill = to_jax("ConstantFill")
    with jax.enable_x64():
        assert [fill(X, value=value).dtype for value in (1, 1.0)] == [np.int64, np.float32]
    assert to_jax("flawed::Engines", engine="FAST")(X).tolist() == [1, 2, 3]
    assert to_jax("flawed::NoGradient")(X).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "use", "mention"),
    [
        ("flawed::Bare", lambda op: op(X), r"add `\.infer`"),
        ("flawed::NoGradient", lambda op: jax.grad(op)(1.0), r"add `\.gradient`"),
        ("Dropout", lambda op: op(X), "random numbers"),
        ("Shape", lambda op: op(X), "jax_enable_x64"),
        ("Cast", lambda op: op(X, to="string"), "JAX cannot hold"),
        ("FC", lambda op: op(X[None], X[:, None], X), "3 columns but w has 1"),
        ("acme::Scale", lambda op: op(X, size=1), "no attribute 'size'"),
        ("acme::Scale", lambda op: jax.jit(op)(X, factor=2.0), "static_argnames"),
        ("acme::Scale", lambda op: op(X.astype(jnp.bfloat16)), "LZ_TAKES_BFLOAT16"),
    ],
)
def test_what_is_lacking_is_named(name, use, mention):
    with pytest.raises(OpError, match=mention):
        use(to_jax(name))


@pytest.mark.parametrize(
    ("function", "mention"),
    [
        (to_jax("flawed::Fails"), "flawed::Fails: the kernel gave up"),
        (to_jax("flawed::WrongRule"), r"float32 \[3\], but its shape rule said float32 \[9\]"),
        (lambda x: jax.ffi.ffi_call("lazyops", x)(x, key=np.int64(1)), "has not traced"),
    ],
)
def test_a_failure_in_the_compiled_call_is_that_of_jax(function, mention):
    with pytest.raises(jax.errors.JaxRuntimeError, match=mention):
        jax.jit(function)(X).block_until_ready()


def test_a_library_of_handlers(tmp_path):
    path = build_xla_library(tmp_path / "libhandlers.so")
    registry, errors = lazyops.Registry(), []
    registry.set_error_handler(errors.append)
    registry.register(cut_copy(path, tmp_path / "libcut.so"), kind="jax")
    library = registry.register(path)
    assert list(library.describe()) == [("scale_by_hand", "")] and not is_mapped(path)
    scale = registry.ops.scale_by_hand
    assert (library.kind, [error.reason for error in errors]) == ("jax", ["truncated"])
    for each in (scale, pickle.loads(pickle.dumps(scale))):
        call = each(jax.ShapeDtypeStruct(X.shape, X.dtype))
        assert jax.jit(lambda x: call(x, factor=2.0))(X).tolist() == [2, 4, 6]  # noqa: B023
