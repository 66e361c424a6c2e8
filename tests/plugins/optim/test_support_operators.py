"""What training needs beside the updates: rows, factors, counts and accuracy."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lazyops
from lazyops import ops

TABLE = np.float32([[3, 4], [0.3, -0.4], [6, 8]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scatter_weighted_sum_scales_before_it_adds(dtype):
    slices, weights = np.ones((3, 2), dtype), np.float32([2, 10, 100])
    inputs = weights[0], [2, 0, 2], slices, weights[1], slices, weights[2]
    assert_allclose(
        ops.ScatterWeightedSum(TABLE.astype(dtype), *inputs), [[116, 118], [0.3, -0.4], [244, 252]]
    )


@pytest.mark.parametrize("dtype", [np.float16, np.int64, object])
def test_scatter_assign_keeps_the_last_of_a_repeated_index(dtype):
    values = np.array([b"1", b"2", b"3", b"4", b"5", b"6"]).astype(dtype)
    assert_array_equal(ops.ScatterAssign(values[:3], [2, 0, 2], values[3:]), values[[4, 1, 5]])


@given(st.lists(st.sampled_from([-1, 0, 1, 7, 64, 2**40])), st.sampled_from(["sum", "mean"]))
def test_merge_slices(listed, aggregator):
    indices = np.array(listed, np.int64)
    slices = np.random.default_rng(0).random((len(listed), 9), np.float32)
    distinct, merged = ops.MergeSlices(indices, slices, aggregator=aggregator)
    assert distinct.tolist() == list(dict.fromkeys(listed))
    assert merged.shape == (len(distinct), 9)
    for index, row in zip(distinct, merged, strict=True):
        assert_allclose(row, getattr(np, aggregator)(slices[indices == index], axis=0), 1e-5)


def test_row_constraints():
    assert_allclose(ops.SparseNormalize(TABLE, [0, 1]), [[0.6, 0.8], [0.3, -0.4], [6, 8]], 1e-6)
    half = ops.Float16SparseNormalize(TABLE.astype(np.float16), [1], use_max_norm=False, norm=5)
    assert_allclose(half[1], [3, -4], 1e-3)
    assert_allclose(ops.SparseLpRegularizer(TABLE, [0], reg_lambda=0.5)[0], [1.5, 2])
    assert_allclose(ops.SparseLpRegularizer(TABLE, [1], p=1, reg_lambda=0.35)[1], [0, -0.05], 1e-5)


@pytest.mark.parametrize(
    ("param", "highest", "expected"), [(10, 9, 2), (10, 1.5, 1.5), (0, 9, 1), (1e-4, 9, 0.02)]
)
def test_lars(param, highest, expected):
    inputs = np.float32([param, 2.5, 0.25, 2, highest])[:, None]
    assert_allclose(ops.Lars(*inputs), [expected], 1e-6)


def test_global_norm_spans_dtypes_and_does_not_overflow():
    ratio, norm = ops.GlobalNormRatio(np.float16([3]), [4.0], max_norm=1, num_outputs=2)
    assert (ratio, norm) == (np.float32(0.2), 5)
    assert_allclose(ops.GlobalNormRatio(np.full(100, 1e30, np.float32), max_norm=1), 1e-31, 1e-6)


def test_scaling():
    assert_allclose(ops.ClipTensorByScaling(TABLE, 8.0, 2.0, threshold=2), TABLE / 2)
    assert_allclose(ops.ClipTensorByScaling(TABLE, 1.0, threshold=2), TABLE)
    options = {"stepsize": 2, "upper_bound_iter": 4, "scale": 0.5}
    assert [ops.WeightScale(1.0, [k], **options) for k in range(4)] == [1, 0.5, 1, 1]
    inputs = [2.0], [3.0, 4.0], [6.0, 8.0]
    assert_allclose(ops.LearningRateAdaption(*inputs), [1.98])
    assert_allclose(ops.LearningRateAdaption(*inputs, normalized_lr_adaption=False), [1.5])


def test_policies_stay_at_their_last_value():
    assert ops.LearningRate([12], base_lr=1, policy="poly", max_iter=10, power=0.5) == 0
    rising = {"num_iter_1": 2, "num_iter_2": 4, "multiplier_1": 1, "multiplier_2": 3}
    rates = [ops.LearningRate([k], base_lr=1, policy="slope", **rising) for k in (0, 3, 9)]
    assert rates == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": "steep"}, "unknown policy 'steep'"),
        ({"policy": "step", "gamma": 0.5}, "needs a positive stepsize"),
        ({"policy": "composite", "sub_policy_num_iters": [1] * 7}, "1 to 6 stages"),
        ({"policy": "composite", "sub_policy_num_iters": [1]}, "the policy of stage 0 must be"),
    ],
)
def test_bad_policies_are_named(settings, message):
    with pytest.raises(lazyops.OpError, match=message):
        ops.LearningRate([1], base_lr=1, **settings)


def test_atomic_iter_loses_no_count():
    workspace = lazyops.Workspace()
    workspace.update(mutex=ops.CreateMutex(), count=np.int64([5]))
    net = lazyops.Net()
    net.AtomicIter(["mutex", "count"], "count")
    threads = [
        threading.Thread(target=workspace.create_net(net).run, args=(20_000,)) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert workspace["count"] == 80_005


def test_accuracy_breaks_ties_by_position_and_never_credits_nan():
    scores = np.float32([[1, 1, 0], [1, 1, 0], [0, 1, 2], [np.nan] * 3])
    labels = np.int32([0, 1, 0, 0])
    assert [ops.Accuracy(scores, labels, top_k=k) for k in (1, 2, 3)] == [0.25, 0.5, 0.75]
    accuracies, amounts = ops.MultiClassAccuracy(scores, labels)
    assert_allclose(accuracies, [1 / 3, 0, 0])
    assert amounts.tolist() == [3, 1, 0]


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("Accuracy", (TABLE, [0, 2, 0]), "label 2 .* out of range for 2 classes"),
        ("Accuracy", (TABLE, [0]), "scores has 3 rows"),
        ("AtomicIter", ([0], [0]), "must come from CreateMutex"),
        ("Iter", (np.int32([0]),), "iter must be int64"),
        ("ScatterAssign", (TABLE, [3], TABLE[:1]), "index 3 .* out of range for 3 rows"),
        ("ScatterAssign", (TABLE, [0], [[1, 2]]), "slices must be float32"),
        ("ScatterWeightedSum", (TABLE, 1.0, [0], TABLE[:1], 1.0, TABLE[:1]), "needs a weight"),
        ("MergeSlices", ([0, 1], TABLE), "must start with that of indices"),
    ],
)
def test_bad_input_is_named(name, inputs, message):
    with pytest.raises(lazyops.OpError, match=message):
        lazyops.lookup(name)(*inputs)
