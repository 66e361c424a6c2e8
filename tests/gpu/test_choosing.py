"""Which build the registry loads, and what `check` says of files, packages and wheels."""

import shutil

import pytest

import lazyops
from support import is_mapped
from support.cli import complaint
from support.libraries import write_plugin
from support.packages import CALLS_KERNEL, KERNEL, OPENS, Site


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site" / "acme").mkdir(parents=True)
    return Site(tmp_path / "site")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("gpu", "driver", "reasons"),
    [
        ("sm_100", "13.0", []),
        ("sm_90", "13.0", ["wrong_gpu"]),
        ("sm_90", "12.8", ["wrong_gpu", "old_driver"]),
        ("none", "13.0", ["wrong_gpu", "wrong_gpu"]),
    ],
)
def test_the_first_build_that_can_run(editable, tmp_path, monkeypatch, gpu, driver, reasons):
    monkeypatch.setenv("LAZYOPS_GPU", gpu)
    monkeypatch.setenv("LAZYOPS_DRIVER", driver)
    builds = [editable("sm_100"), editable("sm_90"), write_plugin(tmp_path / "libcpu.so", "A")]
    registry = lazyops.Registry()
    registry.register(builds[0], fallbacks=builds[1:]).load()
    [library] = registry.libraries()
    assert [error.reason for error in library.passed_over] == reasons
    assert [error.library for error in library.passed_over] == list(
        map(str, builds[: len(reasons)])
    )
    # An earlier test may have loaded a copy, which then stands for it.
    assert library.loaded_path.endswith(builds[len(reasons)].name)
    assert not any(map(is_mapped, builds[: len(reasons)]))


def test_when_no_build_can_run(editable, monkeypatch):
    monkeypatch.setenv("LAZYOPS_GPU", "sm_75")
    with pytest.raises(lazyops.LoadError, match="none of its 2 builds") as caught:
        lazyops.Registry().register(editable("sm_100"), fallbacks=editable("sm_90")).load()
    assert caught.value.reason == "wrong_gpu"


def test_a_lone_library_with_unfit_kernels_loads_with_a_warning(editable, monkeypatch):
    monkeypatch.setenv("LAZYOPS_GPU", "sm_75")
    path = editable("sm_90")
    path.write_bytes(path.read_bytes() + bytes(path))  # So that it is no copy of another test's.
    with pytest.warns(lazyops.LoadWarning, match="cannot run the kernels of .* none runs on sm_75"):
        assert lazyops.Registry().register(path).load().state == "loaded"


@pytest.fixture(params=["file", "package", "wheel"])
def target(request, site, builder, tmp_path):
    path = shutil.copy(builder.library("sm_90 compute_90"), site.folder / "acme" / "libops.so")
    site.install(OPENS)
    archive = shutil.make_archive(tmp_path / "acme", "zip", site.folder)
    return {"file": path, "package": "acme", "wheel": archive}[request.param]


@pytest.mark.parametrize(
    ("options", "reason", "words"),
    [
        (["--gpu", "sm_80"], "wrong_gpu", 'TORCH_CUDA_ARCH_LIST="8.0"'),
        (["--gpu", "sm_90", "--driver", "12.8"], "old_driver", "CUDA 12.8"),
        (["--gpu", "sm_120"], None, "only PTX fits sm_120"),
        (["--gpu", "sm_90"], None, ""),
    ],
)
def test_check(site, target, options, reason, words):
    found = site.check(target, *options)
    assert found["reason"] == reason and words in found["text"]
    assert bool(found["text"]) == bool(words)


def test_a_package_with_a_build_for_each_gpu_passes(site, builder):
    for target in ("sm_90", "sm_100"):
        shutil.copy(builder.library(target), site.folder / "acme")
    site.install("")
    found = site.check("acme", "--gpu", "sm_90")
    assert found["ok"] and "libsm_100.so" in found["text"]
    assert not site.check("acme", "--gpu", "sm_80")["ok"]


@pytest.mark.parametrize("name", ["site/acme/libops.so", "acme", "site/"])
def test_asking_about_another_machine_needs_no_driver_here(site, name):
    stub = site.library("libcuda.so.999", KERNEL)
    site.library("acme/libops.so", CALLS_KERNEL, stub)
    stub.unlink()
    site.install(OPENS)
    found = site.check(name, "--gpu", "sm_90")
    assert found["ok"] and "NVIDIA CUDA driver" in found["text"]


def test_a_gpu_that_is_not_understood(capsys):
    assert "H100" in complaint(capsys, "check", "os", "--gpu", "H100")
