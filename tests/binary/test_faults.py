"""Each fault that shows without running the library, as a user of the registry meets it."""

import pickle

import numpy as np
import pytest

import lazyops
from support import compile_library
from support.faults import STATIC_CASES

HEALTHY_PLUGIN = """
#include <lazyops.h>
static LzStatus run(LzCall *call) {
  LzTensor *y = lz_output_like(call, 0, call->inputs[0]);
  if (!y) return LZ_FAILED;
  *(float *)y->data = *(const float *)call->inputs[0]->data + 1;
  return LZ_OK;
}
LZ_OPERATOR(next, "healthy::Next(x) -> y", "Adds one.", .run = run);
"""


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("healthy") / "libhealthy.so", HEALTHY_PLUGIN)


@pytest.mark.parametrize("case", STATIC_CASES, ids=lambda case: case.name)
def test_the_handler_hears_the_cause_once_and_the_process_goes_on(case, healthy, tmp_path):
    registry = lazyops.Registry()
    errors = []
    registry.set_error_handler(errors.append)
    registry.register(case.build(tmp_path))
    registry.register(healthy)

    for _ in range(2):
        assert registry.lookup("healthy::Next")(np.float32([1])) == 2

    [error] = errors
    assert error.reason == case.reason
    assert not case.unmentioned(error, tmp_path), str(error)
    assert error.hint
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
