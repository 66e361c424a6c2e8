"""One library with the scaffold's operator, the example's and the flawed ones, and cases."""

import numpy as np

from support import ROOT, compile_library

RMS_NORM = ROOT / "examples" / "rms_norm"


def scaffold_source():
    return (ROOT / "lazyops/cli/template/operator.c.in").read_text().replace("@NAME@", "acme")


def build_kernels(folder):
    others = [ROOT / "tests" / "support" / "flawed.c", RMS_NORM / "rms_norm.c"]
    flags = ["-O1", "-Wall", "-Werror", "-lm"]
    return compile_library(folder / "libkernels.so", scaffold_source(), *others, *flags)


def arrays(*shapes, dtype=np.float64):
    random = np.random.default_rng(0)
    return [random.uniform(-1, 1, shape).astype(dtype) for shape in shapes]


# The shapes of the inputs, and the attributes.
DIFFERENTIABLE = {
    "acme::Scale": ([(2, 3)], {"factor": 3.0}),
    "FC": ([(2, 3), (4, 3), (4,)], {}),
    "Softmax": ([(2, 3)], {}),
    "Conv": ([(2, 2, 5, 5), (3, 2, 3, 3), (3,)], {"kernel": 3, "stride": 2, "pads": [1, 1, 1, 1]}),
}
