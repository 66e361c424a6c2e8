import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazyops
from lazyops import train
from support import DIGITS, ROOT, run_python

IMAGES = np.random.default_rng(0).normal(size=(8, 1, 3, 3)).astype(np.float32)


def trained(dtype=np.float32):
    model = train.Model("small", seed=0)
    x = train.conv(model, model.net.Scale("raw", "images", scale=2.0), "conv", 1, 2, 3, dtype=dtype)
    x = model.net.Relu(train.batch_norm(model, x, "bn", 2), "bn")
    x, _ = model.net.Dropout(x, ["drop", "mask"], ratio=0.5, is_test=False)
    scores = train.dense(model, x, "scores", 2, 3, dtype=dtype)
    model.minimize(model.net.SoftmaxWithLoss([scores, "label"], ["p", "loss"])[1], train.Adam(0.1))
    workspace = lazyops.Workspace()
    workspace.update(raw=IMAGES, label=np.arange(8, dtype=np.int32) % 3)
    workspace.run(model.init_net)
    workspace.create_net(model.net).run(5)
    return model, workspace


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_export_predicts_with_the_running_statistics(dtype):
    model, learned = trained(dtype)
    init_net, predict_net = train.export(model, learned, "images", "scores")
    assert predict_net.Proto().external_input == ["images", *model.parameters]
    workspace = lazyops.Workspace()
    workspace["images"] = IMAGES
    workspace.run(init_net)
    assert workspace["conv_w"].dtype == dtype
    workspace.run(predict_net)

    x = IMAGES.reshape(8, 9) @ learned["conv_w"].reshape(2, 9).T + learned["conv_b"]
    x = (x - learned["bn_rm"]) / np.sqrt(learned["bn_riv"] + 1e-5) * learned["bn_s"]
    expected = np.maximum(x + learned["bn_b"], 0) @ learned["scores_w"].T + learned["scores_b"]
    assert_allclose(workspace["scores"], expected, atol=1e-4)


def test_an_output_added_after_the_updates_does_not_bring_them_along():
    model, workspace = trained()
    model.net.Softmax(model.net.FC(["bn", "scores_w", "scores_b"]), "late")
    _, predict_net = train.export(model, workspace, "conv", "late")
    assert [op.type for op in predict_net.Proto().op] == ["SpatialBN", "Relu", "FC", "Softmax"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ("raw", "loss", "without 'label': add it to the inputs"),
        ("raw", "score", "has no blob 'score'"),
        ("image", "scores", "has no blob 'image'"),
    ],
)
def test_an_export_that_could_not_run_is_refused(inputs, outputs, message):
    with pytest.raises(ValueError, match=message):
        train.export(*trained(), inputs, outputs)


def test_exporting_before_initialising_is_refused():
    with pytest.raises(ValueError, match="'conv_w' has no value"):
        train.export(trained()[0], lazyops.Workspace(), "raw", "scores")


def test_the_example_learns_and_its_export_needs_no_training_code(tmp_path):
    command = [sys.executable, ROOT / "examples" / "train_digits.py", "--output", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    accuracy = float(re.search(r"test accuracy: (.*)%", printed)[1])
    assert accuracy >= 90
    again = run_python(
        """
        import sys
        import numpy as np
        import lazyops

        test, workspace = np.load(sys.argv[2]), lazyops.Workspace()
        workspace["data"] = test["data"]
        for name in ("init_net.pb", "predict_net.pb"):
            workspace.run(lazyops.Net.load(f"{sys.argv[1]}/{name}"))
        mapped = open("/proc/self/maps").read()
        assert "libnn.so" in mapped and "liboptim.so" not in mapped
        assert "lazyops.train" not in sys.modules
        print(100 * np.mean(workspace["prob"].argmax(axis=1) == test["label"]))
        """,
        tmp_path,
        DIGITS / "test.npz",
    )
    assert float(again) == pytest.approx(accuracy, abs=0.05)
