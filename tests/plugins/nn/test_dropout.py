import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lazyops
from lazyops import ops
from lazyops.errors import OpError
from lazyops.testing import OpCall, check_gradients
from lazyops.testing.strategies import random_tensors, shapes
from support.layers import ones

TENSORS = random_tensors(shapes(0, 3, min_side=0))


@given(TENSORS, st.sampled_from([0.0, 0.25, 0.875]))
def test_kept_values_are_scaled(x, ratio):
    call = OpCall("Dropout", x, ratio=ratio, num_outputs=2, random_seed=1)
    y, mask = call.run()
    assert mask.dtype == bool
    assert ratio or mask.all()
    np.testing.assert_allclose(y, x * mask / (1 - ratio), rtol=1e-6)
    check_gradients(call, max_elements=6)


@given(TENSORS)
def test_nothing_is_dropped_in_a_test(x):
    y, mask = ops.Dropout(x, is_test=True, num_outputs=2)
    assert np.array_equal(y, x)
    assert mask.all()
    check_gradients(OpCall("Dropout", x, is_test=True), max_elements=6)


def test_masks_are_fair_and_new_on_each_run():
    net, workspace = lazyops.Net(), lazyops.Workspace()
    net.Dropout("x", ["y", "mask"], ratio=0.3)
    workspace["x"] = ones(200_000)
    created, masks = workspace.create_net(net), []
    for _ in range(2):
        created.run()
        masks.append(workspace["mask"])
    first, second = masks
    assert first.mean() == pytest.approx(0.7, abs=0.01)
    assert (first & second).mean() == pytest.approx(0.49, abs=0.01)
    assert (first[1:] & first[:-1]).mean() == pytest.approx(0.49, abs=0.01)


def test_a_seed_fixes_the_mask():
    same, again, other = (OpCall("Dropout", ones(99), random_seed=s).run()[0] for s in (1, 1, 2))
    assert np.array_equal(same, again)
    assert not np.array_equal(same, other)


@pytest.mark.parametrize("ratio", [-0.1, 1.0, float("nan")])
def test_a_bad_ratio_is_refused(ratio):
    with pytest.raises(OpError, match="ratio must be at least 0 and less than 1"):
        ops.Dropout(ones(2), ratio=ratio)


def test_the_gradient_needs_the_mask():
    with pytest.raises(OpError, match="needs the mask"):
        OpCall("Dropout", ones(2)).gradients({0: ones(2)})
    with pytest.raises(OpError, match="needs Dropout's mask"):
        ops.DropoutGrad(ones(2))
    with pytest.raises(OpError, match="mask must have one value for each element"):
        ops.DropoutGrad(ones(2), ones(3, dtype=bool))
