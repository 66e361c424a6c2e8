import pickle
import struct

import pytest

from lazyops.binary.elf.fatbin import Image
from lazyops.binary.gpu_fit import Verdict, judge
from lazyops.machine.gpu import Machine, find_machine
from lazyops.machine.nvml import Device
from support import compile_library, run_python
from support.cli import complaint, succeed, succeed_with_json
from support.elf import overwrite
from support.gpu import TARGETS, image_headers

# From the CUDA Programming Guide: binary and PTX compatibility, and the feature sets of targets.
GUIDE = """
             sm_75  sm_86  sm_90  sm_100  sm_103  sm_120
sm_75        runs   -      -      -       -       -
sm_80        -      runs   -      -       -       -
sm_89        -      -      -      -       -       -
sm_90        -      -      runs   -       -       -
sm_90a       -      -      runs   -       -       -
sm_100       -      -      -      runs    runs    -
sm_100f      -      -      -      runs    runs    -
sm_120       -      -      -      -       -       runs
compute_75   slow   slow   slow   slow    slow    slow
compute_90   -      -      slow   slow    slow    slow
compute_90a  -      -      slow   -       -       -
compute_100  -      -      -      slow    slow    slow
"""
GPUS, *ROWS = (line.split() for line in GUIDE.strip().splitlines())
EXPECTED = {row[0]: row[1:] for row in ROWS}


def ask(path, gpu, driver=None):
    return judge(str(path), find_machine(gpu, driver))


def in_a_word(verdict):
    if verdict.error:
        return "-" if verdict.error.reason == "wrong_gpu" else verdict.error.reason
    if not verdict.warnings:
        return "runs"
    [warning] = verdict.warnings
    return "slow" if warning.startswith("only PTX fits") else warning


@pytest.mark.parametrize("target", TARGETS)
def test_verdicts_agree_with_the_guide(target, builder):
    path = builder.library(target)
    assert [in_a_word(ask(path, gpu, "13.0")) for gpu in GPUS] == EXPECTED[target]
    assert ask(path, GPUS[0], "13.0").no_gpu is False


@pytest.mark.parametrize(
    ("image", "runs_on"),
    [
        (Image("sm", 80), [80, 86, 89]),
        (Image("sm", 87), [87]),
        (Image("sm", 100, "a"), [100]),
        (Image("sm", 103, "f"), [103]),
        (Image("compute", 100, "f"), [100, 103]),
        (Image("compute", 120, "f"), [120, 121]),
        (Image("compute", 103), [103, 110, 120, 121]),
        (Image("compute", 86), [86, 87, 89, 100, 101, 103, 110, 120, 121]),
        (Image("lto", 80), []),
    ],
    ids=str,
)
def test_families_and_tegra(image, runs_on):
    assert list(filter(image.fits, [80, 86, 87, 89, 100, 101, 103, 110, 120, 121])) == runs_on


def test_wrong_gpu_names_the_file_the_machine_and_the_cure(builder):
    path = builder.library("sm_80", "sm_90")
    error = pickle.loads(pickle.dumps(ask(path, "sm_120").error))
    assert (error.library, error.reason) == (str(path), "wrong_gpu")
    assert error.detail == "it has kernels for sm_80 and sm_90 and no PTX, so none runs on sm_120"
    assert 'TORCH_CUDA_ARCH_LIST="12.0"' in error.hint and "before 13" not in error.hint
    assert "a CUDA before 13" in ask(path, "sm_70").error.hint
    assert "also needs CUDA 13" in ask(path, "sm_120", "12.8").error.detail


def test_machine_code_needs_only_a_driver_of_its_major(builder):
    path = builder.library("sm_90")
    error = ask(path, "sm_90", "12.9").error
    assert error.reason == "old_driver" and "CUDA 13.0 or later" in error.hint
    assert error.detail == "it is built with CUDA 13, but the driver supports only CUDA 12.9"
    assert [in_a_word(ask(path, "sm_90", driver)) for driver in ("13", "14.1", None)] == [
        "runs"
    ] * 3


def set_ptx_version(path, major, minor):
    for at in image_headers(path):
        if path.read_bytes()[at] == 1:
            overwrite(path, at + 24, struct.pack("<HH", minor, major))


def test_ptx_needs_a_driver_as_new_as_itself(editable):
    path = editable("compute_90")
    set_ptx_version(path, 9, 2)
    error = ask(path, "sm_120", "13.1").error
    assert error.reason == "old_driver" and "from CUDA 13.2" in error.detail
    assert "CUDA 13.2 or later" in error.hint and '"12.0"' in error.hint
    assert in_a_word(ask(path, "sm_120", "13.2")) == "slow"
    assert in_a_word(ask(path, "sm_86", "13.1")) == "-"


def test_only_some_kernels(editable):
    path = editable("sm_80", "sm_90", "compute_90")
    absent, slow = ask(path, "sm_90").warnings
    assert "only some kernels run on sm_90" in absent and "1 of its 3 source files" in absent
    assert "only PTX fits sm_90 in 1 of its 3" in slow
    set_ptx_version(path, 9, 2)
    verdict = ask(path, "sm_90", "13.0")
    assert not verdict.error and "too old for the PTX in 1 of its 3" in verdict.warnings[1]


def test_every_gpu_must_be_served(builder):
    path = builder.library("sm_80")
    assert in_a_word(ask(path, "sm_80,sm_89")) == "runs"
    error = ask(path, "sm_80, 9.0").error
    assert error.detail.endswith("none runs on sm_90") and '"8.0;9.0"' in error.hint
    assert "CUDA_VISIBLE_DEVICES" not in error.hint
    gpus = Device(80, "A100", "GPU-a"), Device(90, "H100", "GPU-b")
    error = judge(str(path), Machine(gpus)).error
    assert "sm_90 (H100)" in error.detail and error.hint.endswith("CUDA_VISIBLE_DEVICES=GPU-a")


def test_what_is_not_certain_is_a_warning(builder):
    either = Machine((Device(80), Device(90)), is_sure=False)
    assert "CUDA_DEVICE_ORDER" in in_a_word(judge(str(builder.library("sm_80")), either))
    assert in_a_word(judge(str(builder.library("sm_75")), either)) == "-"
    unknown = Machine(None, note="NVML failed: why")
    assert "NVML failed: why" in in_a_word(judge(str(builder.library("sm_80")), unknown))


def test_no_gpu_can_be_told_from_the_wrong_one(builder, monkeypatch):
    monkeypatch.setenv("LAZYOPS_GPU", "none")
    verdict = judge(str(builder.library("sm_90")))
    assert verdict.no_gpu and verdict.machine.is_stand_in and "no GPU" in verdict.error.detail
    verdict = ask(builder.library("sm_90"), None, "12.4")
    assert not verdict.no_gpu and verdict.error.reason == "old_driver"


def test_the_machine_is_asked_only_about_gpu_code(builder, tmp_path, monkeypatch):
    monkeypatch.setenv("LAZYOPS_GPU", "nonsense")
    for path in (compile_library(tmp_path / "liba.so", "int x;"), tmp_path, tmp_path / "absent"):
        assert judge(str(path)) == Verdict()
    with pytest.raises(ValueError, match="LAZYOPS_GPU"):
        judge(str(builder.library("sm_90")))


def test_a_cpu_library_brings_in_no_module_for_gpus(probe_library):
    program = """
        import re, sys, lazyops
        lazyops.register(sys.argv[1]).load()
        before = set(sys.modules)
        from lazyops.binary.checks import has_gpu_code
        assert not has_gpu_code(sys.argv[1]) and set(sys.modules) == before
        print([name for name in before if re.search("gpu|cuda|fatbin|nvml|ctypes", name)])
    """
    assert run_python(program, probe_library) == "[]\n"


def test_inspect(builder):
    path = builder.library("sm_80", "sm_90", "compute_90")
    report = succeed_with_json("inspect", path, "--gpu", "sm_75", "--driver", "13.0")
    gpu = report["gpu"]
    assert (report["cuda"], gpu["targets"]) == (13, ["sm_80", "sm_90", "compute_90"])
    assert gpu["sources"] == [{"targets": [target], "count": 1} for target in gpu["targets"]]
    assert gpu["machine"] == "sm_75, with a driver for CUDA 13.0"
    assert gpu["error"]["reason"] == "wrong_gpu"
    shown = succeed("inspect", path, "--gpu", "sm_86")
    for words in ("needs CUDA 13", "compute_90", "differ", "warning: only some kernels run on"):
        assert words in shown
    assert "All its kernels run" in succeed("inspect", builder.library("sm_80"), "--gpu=8.6")
    assert "--gpu sm_90" in succeed("inspect", path, "--gpu=none")


def test_inspect_a_cpu_library(probe_library, capsys):
    report = succeed_with_json("inspect", probe_library, "--gpu", "sm_90")
    assert (report["cuda"], report["gpu"]) == (None, None)
    assert "--gpu takes" in complaint(capsys, "inspect", probe_library, "--gpu", "H100\x1b")
