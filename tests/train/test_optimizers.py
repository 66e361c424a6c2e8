"""Every optimizer, held to the same properties."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyops
from lazyops import train

START, TARGET = np.random.default_rng(0).normal(size=(2, 6, 19)).astype(np.float32)
ROWS = np.arange(len(START))


@dataclass(frozen=True)
class Scaled(train.Optimizer):
    """An optimizer of a user's own, on an operator that exists."""

    def update(self, step):
        step.apply("Adagrad", [step.state("sum", 1.0)], step.rate())


class Case(NamedTuple):
    optimizer: train.Optimizer
    # "same": with every row listed once, sparse equals dense. "own": it follows its own rule.
    sparse: str | None = "same"


CASES = {
    "sgd": Case(train.SGD(0.5)),
    "momentum": Case(train.SGD(0.2, momentum=0.8, nesterov=False)),
    "nesterov": Case(train.SGD(0.2, momentum=0.8)),
    "scheduled": Case(train.SGD(0.9, schedule=train.Schedule("inv", gamma=0.01, power=1))),
    "merged": Case(train.SGD(0.2, momentum=0.5, merge="sum")),
    "lars": Case(train.SGD(0.3, lars=0.5), "own"),
    "adagrad": Case(train.Adagrad(0.7)),
    "row_wise_adagrad": Case(train.Adagrad(0.7, row_wise=True), "own"),
    "counted_adagrad": Case(
        train.Adagrad(0.7, row_wise=True, counter_halflife=5, weight_decay=1e-4), "own"
    ),
    "adadelta": Case(train.Adadelta(1.0, epsilon=1e-3)),
    "adam": Case(train.Adam(0.05)),
    "row_wise_adam": Case(train.Adam(0.05, sparse="row_wise"), "own"),
    "radam": Case(train.Adam(0.1, sparse="rectified"), "own"),
    "smart_decay_adam": Case(train.Adam(0.02, sparse="smart_decay"), "own"),
    "decay_adagrad": Case(train.DecayAdagrad(0.7, beta1=0.5), "own"),
    "wngrad": Case(train.WnGrad(20.0)),
    "storm": Case(train.Storm(2.0, momentum=1.0)),
    "rms_prop": Case(train.RMSProp(0.1, momentum=0.5, epsilon=0.1), None),
    "ftrl": Case(train.FTRL(1.0, beta=0.1)),
    "gftrl": Case(train.GFTRL(1.0, beta=0.1), None),
    "yellowfin": Case(train.YellowFin(0.1), None),
    "own": Case(Scaled(1.0)),
}
every_run = pytest.mark.parametrize(
    ("name", "sparse"),
    [(name, sparse) for name in CASES for sparse in (False, True)
     if CASES[name].sparse or not sparse],
)  # fmt: skip
every_sparse_run = pytest.mark.parametrize("name", [name for name in CASES if CASES[name].sparse])


def problem(name, sparse, dtype=np.float32, start=START):
    """A model whose gradient is w - target."""
    model = train.Model()
    w = model.add_parameter("w", start.shape, train.given(start), dtype=dtype)
    rows = model.net.Gather([w, "indices"]) if sparse else w
    if dtype == np.float16:
        rows = model.net.HalfToFloat(rows)
    loss = model.net.SumElements(model.net.SquaredL2Distance([rows, "target"]))
    model.minimize(loss, CASES[name].optimizer)
    return model


def started(model):
    workspace = lazyops.Workspace()
    workspace.update(indices=ROWS, target=TARGET)
    workspace.run(model.init_net)
    return workspace


def after(model, steps):
    workspace = started(model)
    workspace.create_net(model.net).run(steps)
    return workspace


def test_the_table_has_every_optimizer():
    exported = {getattr(train, name) for name in train.__all__}
    optimizers = {k for k in exported if isinstance(k, type) and issubclass(k, train.Optimizer)}
    assert optimizers - {type(case.optimizer) for case in CASES.values()} == {train.Optimizer}


@every_run
def test_it_converges(name, sparse):
    assert_allclose(after(problem(name, sparse), 1000)["w"], TARGET, atol=0.01)


@every_run
def test_it_converges_in_float16(name, sparse):
    workspace = after(problem(name, sparse, np.float16), 1000)
    assert_array_equal(workspace["w"], workspace["w_fp32"].astype(np.float16), strict=True)
    assert_allclose(workspace["w"], TARGET, atol=0.03)


@every_sparse_run
def test_dense_and_sparse_agree_where_they_should(name):
    dense, sparse = (after(problem(name, sparse), 10)["w"] for sparse in (False, True))
    assert np.allclose(dense, sparse, rtol=1e-5, atol=1e-6) == (CASES[name].sparse == "same")


@every_run
def test_saving_and_loading_in_mid_run_changes_nothing(name, sparse, tmp_path):
    model = problem(name, sparse)
    file = {"db": str(tmp_path / "state"), "db_type": "minidb", "absolute_path": True}
    save, load = lazyops.Net(), lazyops.Net()
    save.Save(model.state(), [], **file)
    load.Load([], model.state(), **file)
    after(model, 7).run(save)

    resumed = lazyops.Workspace()
    resumed.update(indices=ROWS, target=TARGET)
    resumed.run(load)
    resumed.create_net(model.net).run(23)
    uninterrupted = after(model, 30)
    for blob in model.state():
        assert_array_equal(resumed[blob], uninterrupted[blob], blob, strict=True)


@every_sparse_run
def test_a_sparse_update_leaves_other_rows_alone(name):
    model = problem(name, sparse=True)
    workspace = started(model)
    workspace.update(indices=np.int32([4, 1, 4]), target=TARGET[[4, 1, 4]])
    workspace.run(model.net)
    assert (workspace["w"] != START).any(axis=1).nonzero()[0].tolist() == [1, 4]


@every_sparse_run
@pytest.mark.parametrize("bad", [6, -1, 2**40])
def test_an_index_out_of_range_changes_nothing(name, bad):
    model = problem(name, sparse=True)
    workspace = after(model, 2)
    before = {blob: workspace[blob] for blob in model.state() if blob.startswith("w")}
    # Gather would refuse the index first, so only the updates run.
    updates = lazyops.Net()
    operators = model.net.Proto().op
    last_gradient = max(i for i, op in enumerate(operators) if op.is_gradient_op)
    updates.Proto().op.extend(operators[last_gradient + 1 :])
    workspace["indices"] = np.int64([0, 1, 2, 3, 4, bad])
    with pytest.raises(lazyops.OpError, match=f"index {bad} .* out of range for 6 rows"):
        workspace.run(updates)
    for blob, value in before.items():
        assert_array_equal(workspace[blob], value, blob)


@pytest.mark.parametrize("name", [name for name in CASES if not CASES[name].sparse])
def test_a_dense_optimizer_refuses_a_sparse_gradient(name):
    with pytest.raises(ValueError, match="gradient of 'w' is sparse"):
        problem(name, sparse=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: train.SGD(-0.1), "SGD: rate must be finite and not negative"),
        (lambda: train.SGD(float("nan")), "rate must be finite"),
        (lambda: train.SGD(0.1, momentum=-1), "momentum must"),
        (lambda: train.SGD(0.1, merge="max"), "merge must be"),
        (lambda: train.Adam(0.1, beta1=1), "beta1 must be at least 0 and less than 1"),
        (lambda: train.Adam(0.1, sparse="lazy"), "sparse must be"),
        (lambda: train.FTRL(0.1, lars=0.5), "neither a schedule nor lars"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()
