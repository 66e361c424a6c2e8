import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyops
from lazyops import train


def linear(**options):
    """loss = w·x + b with x = (3, 4), so the gradients are constant."""
    model = train.Model()
    y = train.dense(model, "x", "fc", 2, 1, weight=train.given([[1, 2]]), **options)
    return model, model.net.AveragedLoss(y, "loss")


def run(model, steps=1, **inputs):
    workspace = lazyops.Workspace()
    workspace.update({"x": np.float32([[3, 4]]), **inputs})
    workspace.run(model.init_net)
    workspace.create_net(model.net).run(steps)
    return workspace


def test_clipping_scales_the_step_and_not_the_gradients():
    model, loss = linear()
    model.minimize(loss, train.SGD(1.0), max_gradient_norm=0.5)
    workspace = run(model)
    assert_allclose(workspace["fc_w"], [[1, 2]] - np.array([3, 4]) * 0.5 / 26**0.5, 1e-6)
    assert_array_equal(workspace[model.gradients["fc_w"]], [[3, 4]])


def test_small_gradients_are_not_clipped():
    model, loss = linear()
    model.minimize(loss, train.SGD(1.0), max_gradient_norm=100)
    assert_array_equal(run(model)["fc_w"], [[-2, -2]])


def test_injection_reaches_every_optimizer():
    model, loss = linear()
    model.parameters["fc_b"].optimizer = train.SGD(8.0)
    model.minimize(loss, train.SGD(1.0), inject_rate=True)
    workspace = run(model, 0, lr_injection=np.float32([0]))
    workspace["lr_injection"] = np.float32([0.25])
    workspace.run(model.net)
    assert_array_equal(workspace["fc_w"], [[0.25, 1]])
    assert_array_equal(workspace["fc_b"], [-2])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_weight_decay_skips_biases(dtype):
    model, loss = linear(bias=train.constant(8), dtype=dtype)
    model.minimize(loss, train.SGD(1.0), weight_decay=0.5)
    workspace = run(model)
    assert_array_equal(workspace["fc_w"], np.array([[-2.5, -3]], dtype), strict=True)
    assert_array_equal(workspace["fc_b"], [7])


def test_the_master_copy_adds_up_steps_that_float16_would_lose():
    model, loss = linear(bias=train.constant(1), dtype=np.float16)
    model.minimize(loss, train.SGD(1e-5))
    assert np.float16(1) - np.float16(1e-5) == 1
    assert_allclose(run(model, 1000)["fc_b"], [0.99], atol=1e-3)


def test_a_parameter_without_a_gradient_is_frozen():
    model, loss = linear()
    model.add_gradients(loss)
    del model.gradients["fc_w"]
    model.add_updates(train.SGD(1.0))
    workspace = run(model)
    assert (workspace["fc_w"].tolist(), workspace["fc_b"].tolist()) == ([[1, 2]], [-1])


def test_summed_parameters_do_not_overwrite_each_others_gradient():
    model = train.Model()
    blobs = [model.add_parameter(name, [1], train.constant(0)) for name in "ab"]
    loss = model.net.AveragedLoss(model.net.Sum(blobs))
    model.minimize(loss, train.SGD(0.5, momentum=0.5, nesterov=False))
    workspace = run(model)
    assert workspace["a"] == workspace["b"] == -0.5


@pytest.mark.parametrize("bias", [train.constant(0), None])
def test_gradients_that_nothing_needs_are_not_computed(bias):
    model = train.Model()
    x = train.conv(model, model.net.Relu("images"), "conv", 1, 2, 2, bias=bias)
    loss = model.net.AveragedLoss(train.dense(model, x, "fc", 8, 1))
    model.add_gradients(loss)
    assert "ReluGradient" not in [op.type for op in model.net.Proto().op]
    assert model.net.Proto().op[-1].output == ["conv_w_grad", "conv_b_grad"][: 2 if bias else 1]
    workspace = run(model, images=np.ones((1, 1, 3, 3), np.float32))
    per_channel = workspace["fc_w"].reshape(2, 4).sum(axis=1)
    assert_allclose(workspace["conv_w_grad"][:, 0, 0, 0], per_channel, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_embedding_learns_only_the_rows_it_was_shown(dtype):
    model = train.Model()
    rows = train.embedding(model, "ids", "words", 5, 2, weight=train.constant(0), dtype=dtype)
    model.minimize(model.net.SumElements(rows), train.SGD(1.0), weight_decay=0.1)
    assert run(model, ids=np.int32([[3, 1], [3, 3]]))["words_w"][:, 0].tolist() == [0, -1, 0, -3, 0]


def test_a_seed_repeats_each_parameter_and_no_two_are_alike():
    def values(seed, names):
        model = train.Model(seed=seed)
        for name in names:
            model.add_parameter(name, [4, 4], train.xavier())
        return run(model)

    assert_array_equal(values(1, "ab")["b"], values(1, "b")["b"])
    assert (values(1, "a")["a"] != values(1, "b")["b"]).all()
    assert (values(1, "a")["a"] != values(2, "a")["a"]).all()
    assert (values(None, "a")["a"] != values(None, "a")["a"]).any()


@pytest.mark.parametrize(
    ("initializer", "mean", "std"),
    [
        (train.xavier(), 0, 0.1),
        (train.he(), 0, 0.2),
        (train.normal(2, mean=1), 1, 2),
        (train.uniform(1, 3), 2, 3**-0.5),
        (train.constant(3), 3, 0),
    ],
)
def test_initializers(initializer, mean, std):
    model = train.Model(seed=0)
    model.add_parameter("w", [50, 100], initializer)
    w = run(model)["w"]
    assert w.dtype == np.float32
    assert_allclose([w.mean(), w.std()], [mean, std], atol=0.05 * std)


def with_updates(model, loss):
    model.minimize(loss, train.SGD(0.1))
    return model


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m, _: m.add_updates(train.SGD(0.1)), "call add_gradients first"),
        (lambda m, loss: with_updates(m, loss).add_gradients(loss), "already has its gradients"),
        (lambda m, loss: with_updates(m, loss).add_updates(train.SGD(1)), "already has its upd"),
        (lambda m, loss: with_updates(m, loss).add_weight_decay(0.1), "already has its updates"),
        (lambda m, loss: m.minimize(loss, train.FTRL(1), inject_rate=True), "its own step size"),
        (lambda m, _: m.add_gradients(m.net.AveragedLoss("x")), "no parameter .* has an effect"),
        (lambda m, _: train.dense(m, "x", "fc", 2, 1), "already has a parameter 'fc_w'"),
        (lambda m, _: train.conv(m, "x", "c", 4, 6, 3, group=4), "do not divide into 4 groups"),
        (lambda m, _: m.add_parameter("p", [3], train.given([1, 2])), r"initial values have \[2\]"),
        (lambda m, _: m.add_parameter("p", [-1], train.xavier()), "must not be negative"),
        (lambda m, _: m.add_parameter("p", [1], train.xavier(), dtype=int), "float32 or float16"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(*linear())
