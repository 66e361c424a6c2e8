import numpy as np
import pytest

import lazyops
from lazyops import train
from lazyops.distributed import ReplicaError, World, check_replicas, parallelize
from support import DIGITS
from support.ranks import run_ranks

pytestmark = pytest.mark.usefixtures("gloo")


def classifier(seed):
    model = train.Model("digits", seed=seed)
    hidden = model.net.Relu(train.dense(model, "data", "hidden", 64, 32))
    scores = train.dense(model, hidden, "scores", 32, 10)
    model.add_gradients(model.net.SoftmaxWithLoss([scores, "label"], ["probability", "loss"])[1])
    return model


def embedding(seed):
    model = train.Model("embedding", seed=seed)
    table = model.add_parameter("table", (10, 3), train.normal(1.0))
    distances = model.net.SquaredL2Distance([model.net.Gather([table, "rows"]), "targets"])
    model.add_gradients(model.net.ReduceFrontSum(distances))
    return model


def fit(build, optimizer, inputs, steps, world=None, **options):
    """Only rank 0 starts from the values that a single process has."""
    model, workspace = build(seed=world.rank if world else 0), lazyops.Workspace()
    if world:
        parallelize(model, **options)
        workspace["world"] = world.handle
    model.add_updates(optimizer)
    workspace.update(inputs)
    workspace.run(model.init_net)
    workspace.create_net(model.net).run(steps)
    return model, workspace


def weights(model, workspace):
    return np.concatenate([workspace[blob].reshape(-1) for blob in model.parameters])


def test_two_ranks_on_halves_of_the_digits_equal_one_process_on_the_whole(store):
    with np.load(DIGITS / "train.npz") as digits:
        count = len(digits["label"]) // 2 * 2
        inputs = {"data": digits["data"][:count], "label": digits["label"][:count]}
    optimizer = train.SGD(0.1, momentum=0.9)

    def main(rank):
        half = {name: np.split(values, 2)[rank] for name, values in inputs.items()}
        with World(store, rank, 2) as world:
            model, workspace = fit(classifier, optimizer, half, 100, world)
            check_replicas(model, workspace, world)
            trained = weights(model, workspace)
            if rank == 1:
                workspace["scores_b"] = np.nextafter(workspace["scores_b"], np.float32(9))
            with pytest.raises(ReplicaError, match=r"in 'scores_b' \(on ranks \[1\]\)$"):
                check_replicas(model, workspace, world)
        return trained

    results = run_ranks(2, main)
    model, workspace = fit(classifier, optimizer, inputs, 100)
    assert workspace["loss"] < 0.2
    np.testing.assert_allclose(results, [weights(model, workspace)] * 2, rtol=0, atol=1e-4)


@pytest.mark.parametrize("average", [False, True])
def test_sparse_gradients_of_unequal_batches(store, average):
    random = np.random.default_rng(0)
    inputs = {"rows": random.integers(0, 10, 11), "targets": random.random((11, 3), np.float32)}

    def main(rank):
        part = {name: np.array_split(values, 3)[rank] for name, values in inputs.items()}
        optimizer = train.SGD(0.15 if average else 0.05)
        return weights(*fit(embedding, optimizer, part, 5, World(store, rank, 3), average=average))

    results = run_ranks(3, main)
    expected = weights(*fit(embedding, train.SGD(0.05), inputs, 5))
    np.testing.assert_allclose(results, [expected] * 3, atol=1e-6)


def test_it_must_come_between_the_gradients_and_the_updates():
    with pytest.raises(ValueError, match="call add_gradients first"):
        parallelize(train.Model())
    model = classifier(0)
    model.add_updates(train.SGD(0.1))
    with pytest.raises(ValueError, match="already has its updates"):
        parallelize(model)
