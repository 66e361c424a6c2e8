"""scripts/test-tensorflow runs these."""

import pickle

import pytest
import tensorflow as tf

import lazyops
from support import compile_library, is_mapped
from support.frameworks import cut_copy

SOURCE = """
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

struct TwiceOver : tensorflow::OpKernel {
  using OpKernel::OpKernel;
  void Compute(tensorflow::OpKernelContext* context) override {
    const tensorflow::Tensor& x = context->input(0);
    tensorflow::Tensor* y;
    OP_REQUIRES_OK(context, context->allocate_output(0, x.shape(), &y));
    for (int i = 0; i < x.NumElements(); i++) y->flat<float>()(i) = 2 * x.flat<float>()(i);
  }
};

REGISTER_OP("TwiceOver").Input("x: float").Output("y: float");
REGISTER_KERNEL_BUILDER(Name("TwiceOver").Device(tensorflow::DEVICE_CPU), TwiceOver);
"""


def build(output, source, *flags):
    needed = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    return compile_library(output, source, *needed, "-w", *flags, cxx=True)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("tensorflow") / "libtwice.so", SOURCE)


def test_it_loads_at_first_use_behind_the_checks_and_the_handler(library, tmp_path):
    registry, errors = lazyops.Registry(), []
    registry.set_error_handler(errors.append)
    registry.register(
        cut_copy(library, tmp_path / "cut.so"), kind="tensorflow", provides="TwiceOver"
    )
    registered = registry.register(library, provides="TwiceOver", isolate=True)
    assert registry.ops.Add(1, 2) == 3 and not is_mapped(library)
    twice = registry.ops.TwiceOver
    assert (registered.kind, [error.reason for error in errors]) == ("tensorflow", ["truncated"])
    for each in (twice, pickle.loads(pickle.dumps(twice))):
        assert each([1.0, 2.0]).numpy().tolist() == [2, 4]
    assert tf.function(lambda x: twice(x))(tf.ones(1)).numpy().tolist() == [2]


def test_one_for_another_version_is_explained(tmp_path):
    source = "namespace tensorflow { int Gone(); } int use() { return tensorflow::Gone(); }"
    with pytest.raises(lazyops.LoadError, match="Gone") as caught:
        lazyops.Registry().register(build(tmp_path / "libold.so", source), kind="tensorflow").load()
    assert caught.value.reason == "undefined_symbol" and tf.__version__ in caught.value.hint


def test_another_build_of_a_loaded_one_is_refused(library, tmp_path):
    first = lazyops.Registry().register(library).load()
    other = build(tmp_path / "libother.so", SOURCE.replace("2 * x", "x.dims() * 2 * x"))
    with pytest.raises(lazyops.LoadError, match="TwiceOver") as caught:
        lazyops.Registry().register(other).load()
    assert caught.value.reason == "duplicate_op"
    assert first.ops == ("TwiceOver",)
