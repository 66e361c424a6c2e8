import os

from support import run_python

PROGRAM = """
    import hashlib
    import numpy as np
    from lazyops.testing import OpCall

    random = np.random.default_rng(0)
    for name, shapes, attributes in [
        ("FC", [(64, 700), (300, 700), (300,)], {}),
        ("MatMul", [(301, 500), (500, 40)], {}),
        ("Conv", [(2, 32, 40, 40), (20, 32, 3, 3)], {"pad": 1}),
        ("SpatialBN", [(4, 16, 64, 64), *[(16,)] * 4], {"num_outputs": 5}),
        ("MaxPool", [(4, 16, 64, 64)], {"kernel": 3}),
        ("Softmax", [(500, 300)], {}),
        ("Dropout", [(200_001,)], {"num_outputs": 2, "random_seed": 1}),
    ]:
        call = OpCall(name, *(random.random(shape, np.float32) for shape in shapes), **attributes)
        y = call.run()[0]
        x_grad = call.gradients({0: y})[0]
        print(name, hashlib.sha256(y.tobytes() + x_grad.tobytes()).hexdigest())
"""


def test_results_do_not_depend_on_the_number_of_threads():
    # How the BLAS shares out its work is not ours to promise.
    one, two = (
        run_python(PROGRAM, env=os.environ | {"OMP_NUM_THREADS": n, "OPENBLAS_NUM_THREADS": "1"})
        for n in "12"
    )
    assert one == two
    assert len(one.splitlines()) == 7
