import json
import os
from pathlib import Path

import pytest

from lazyops.machine.gpu import find_machine
from support import compile_library, run_python
from support.cli import succeed_with_json

SHOW = "from lazyops.machine.gpu import find_machine; print(find_machine())"
BOTH = "sm_80 (A100), sm_90 (H100)"


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("nvml.c").read_text()
    compile_library(folder / "libnvidia-ml.so.1", source, "-Wall", "-Werror")
    trap = "#include <stdlib.h>\n__attribute__((constructor)) void start(void) { abort(); }"
    compile_library(folder / "libcuda.so.1", trap)
    return folder


@pytest.fixture
def with_driver(driver_folder):
    return lambda **more: {**os.environ, "LD_LIBRARY_PATH": str(driver_folder), **more}


def test_nvml_is_asked_once_and_left_closed(with_driver):
    program = f"""
        {SHOW}
        import ctypes
        find_machine()
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        print([ctypes.c_int.in_dll(nvml, name).value for name in ("starts", "users")])
    """
    printed = run_python(program, env=with_driver())
    assert printed.splitlines() == [f"{BOTH}, with a driver for CUDA 13.1", "[1, 0]"]


def test_visible_devices(with_driver):
    a, h, b = "GPU-aa11", "GPU-bb22", "GPU-aa33"
    expected = {
        "": [],
        "-1": [],
        "3": [],
        "NoDevFiles": [],
        "0,0": [],
        "1": [h],
        " 2, 1": [b, h],
        "0,2,-1,1": [a, b],
        "1,7,0": [h],
        "0,": [a],
        "1gpu,0": [h, a],
        f"{b},{h}": [b, h],
        "GPU-B": [h],
        "GPU-aa": [],
        "GPU-bb,GPU-ff,GPU-aa11": [h],
        "MIG-cc44": [h],
        "MIG-ff": [],
        f"MIG-{h}/1/0,MIG-{h}/2/0": [h],
    }
    program = """
        import json, os, sys
        from lazyops.machine.gpu import find_machine
        seen = {}
        for os.environ["CUDA_VISIBLE_DEVICES"] in sys.argv[1:]:
            seen[os.environ["CUDA_VISIBLE_DEVICES"]] = [gpu.uuid for gpu in find_machine().gpus]
        print(json.dumps(seen))
    """
    printed = run_python(program, *expected, env=with_driver(CUDA_DEVICE_ORDER="PCI_BUS_ID"))
    assert json.loads(printed) == expected


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"CUDA_VISIBLE_DEVICES": "1"}, "sm_80 (A100) or sm_90 (H100), with"),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2"}, f"{BOTH}, with"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-bb"}, "sm_90 (H100), with"),
        ({"CUDA_VISIBLE_DEVICES": "1", "LOST": "1"}, "sm_80 (A100), with"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "no GPU (CUDA_VISIBLE_DEVICES is '')\n"),
        ({"FAIL": "nvmlInit_v2 9"}, "no GPU\n"),
        ({"FAIL": "nvmlInit_v2 18"}, "unknown GPUs (NVML failed: Driver/library version mismatch)"),
        ({"FAIL": "nvmlInit_v2 18", "CUDA_VISIBLE_DEVICES": "-1"}, "no GPU (CUDA_VISIBLE"),
        ({"FAIL": "nvmlDeviceGetHandleByIndex_v2 4"}, "unknown GPUs (NVML failed: Insufficient"),
        ({"FAIL": "nvmlSystemGetCudaDriverVersion_v2 12"}, f"{BOTH}, with a driver for CUDA 12.4"),
        ({"LAZYOPS_DRIVER": "12.8"}, f"{BOTH}, with a driver for CUDA 12.8"),
        ({"LAZYOPS_GPU": "sm_120", "CUDA_VISIBLE_DEVICES": ""}, "sm_120\n"),
    ],
    ids=lambda value: " ".join(map("=".join, value.items())) if isinstance(value, dict) else "",
)
def test_the_machine(settings, shown, with_driver):
    assert run_python(SHOW, env=with_driver(**settings)).startswith(shown)


def test_without_nvml_a_device_file_means_that_the_gpus_are_unknown(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    program = (
        f"import sys; from lazyops.machine import nvml; nvml.DEVICE_FILES = sys.argv[1:]; {SHOW}"
    )
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    assert run_python(program, tmp_path / "absent", env=environment) == "no GPU\n"
    assert run_python(program, tmp_path, env=environment).startswith("unknown GPUs")
    compile_library(tmp_path / "libnvidia-ml.so.1", "")
    assert run_python(program, env=environment).startswith("unknown GPUs")


def test_inspect_asks_the_machine(builder, with_driver):
    gpu = succeed_with_json("inspect", builder.library("sm_90"), env=with_driver())["gpu"]
    assert gpu["error"]["message"].endswith("none runs on sm_80 (A100)")
    assert gpu["error"]["hint"].endswith("CUDA_VISIBLE_DEVICES=GPU-bb22")


def test_options_come_before_variables(monkeypatch):
    monkeypatch.setenv("LAZYOPS_GPU", "sm_75")
    monkeypatch.setenv("LAZYOPS_DRIVER", "12.4.1")
    assert str(find_machine()) == "sm_75, with a driver for CUDA 12.4"
    assert str(find_machine("SM_90a, 12.0;sm90")) == "sm_90, sm_120, with a driver for CUDA 12.4"
    assert str(find_machine("None", "13")) == "no GPU, with a driver for CUDA 13.0"


@pytest.mark.parametrize("text", ["", "H100", "sm_9", "sm_12", "sm_90,none", "compute_90", "0"])
def test_a_bad_gpu(text):
    with pytest.raises(ValueError, match="--gpu takes targets such as sm_90"):
        find_machine(text)


@pytest.mark.parametrize("text", ["", "580", "550.54.15", "cuda", "-12", "12."])
def test_a_bad_driver(text):
    with pytest.raises(ValueError, match=r'--driver takes .*"CUDA Version"'):
        find_machine("sm_90", text)
