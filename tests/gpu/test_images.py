import os
import random
import struct
import subprocess

import pytest

from lazyops import LoadError
from lazyops.binary.checks import has_gpu_code
from lazyops.binary.elf import fatbin
from lazyops.binary.elf.fatbin import read_gpu_code, target_names
from lazyops.binary.gpu_fit import Verdict, judge
from lazyops.machine.gpu import find_machine
from support import compile_library
from support.cli import succeed
from support.elf import overwrite, section_range
from support.gpu import TARGETS, gencode, image_headers, nvcc

H100 = find_machine("sm_90", "13.0")


def targets(path):
    return [" ".join(target_names(source)) for source in read_gpu_code(str(path)).sources]


def drop_section_headers(path):
    overwrite(path, 40, bytes(8))
    overwrite(path, 60, bytes(4))


@pytest.mark.parametrize("target", TARGETS)
def test_the_target_and_the_major_of_a_static_runtime(target, builder):
    path = builder.library(target)
    assert targets(path) == [target]
    assert read_gpu_code(str(path)).cuda == 13


def test_compressed_images(builder):
    flags = ["-Xfatbin=-compress-all"]
    path = builder.library("sm_100a sm_120f compute_120f", compiling=flags, linking=flags)
    assert targets(path) == ["sm_100a sm_120f compute_120f"]


def test_relocatable_code_counts_as_it_is_linked(editable):
    path = editable("sm_80 sm_90 compute_90", compiling=["-rdc=true"], linking=gencode(["sm_80"]))
    assert targets(path) == ["sm_80 compute_90"]
    subprocess.run(["objcopy", "--remove-section=__nv_relfatbin", path], check=True)
    assert targets(path) == ["sm_80"]


def test_ptx_counts_for_a_link_only_if_every_source_has_something(builder, tmp_path):
    first = builder.object("sm_80 sm_90 compute_90", "-rdc=true")
    second = builder.object("sm_80", "-rdc=true")
    nvcc("-shared", *gencode(["sm_80"]), first, second, "-o", tmp_path / "liba.so")
    assert targets(tmp_path / "liba.so") == ["sm_80"]


def test_ir_is_listed_but_not_judged(builder, tmp_path):
    path = compile_library(tmp_path / "liba.so", "", builder.object("lto_90", "-rdc=true"))
    assert targets(path) == ["lto_90"]
    assert judge(str(path), H100) == Verdict()


def test_stripped_files(editable, tmp_path):
    path = editable("sm_80", "sm_90")
    subprocess.run(["strip", "--strip-all", path], check=True)
    assert targets(path) == ["sm_80", "sm_90"]
    drop_section_headers(path)
    assert has_gpu_code(str(path)) and targets(path) == ["sm_80", "sm_90"]
    plain = compile_library(tmp_path / "liba.so", "int x = 1;")
    drop_section_headers(plain)
    assert not has_gpu_code(str(plain))


def test_section_headers_that_are_cut_off_or_lead_nowhere(editable):
    path = editable("sm_80", "sm_90")
    size = path.stat().st_size
    overwrite(path, size - 40, struct.pack("<Q", size))  # Where the names of the sections are.
    assert targets(path) == ["sm_80", "sm_90"]
    os.truncate(path, size - 100)
    assert targets(path) == ["sm_80", "sm_90"]


def test_pointers_that_only_the_relocations_hold(editable):
    path = editable("sm_80", "sm_90")
    start, size = section_range(path, ".nvFatBinSegment")
    for at in range(start, start + size, 24):
        overwrite(path, at + 8, bytes(8))
    assert targets(path) == ["sm_80", "sm_90"]


def test_the_major_of_older_machine_code(editable):
    path = editable("sm_80")
    for at in image_headers(path):
        overwrite(path, at + 24, struct.pack("<HH", 7, 1))
        overwrite(path, at + 64 + 20, struct.pack("<I", 118))
    assert read_gpu_code(str(path)).cuda == 11


@pytest.mark.parametrize(
    ("name", "major"),
    [
        ("libcudart.so.11.0", 11),
        ("libcudart-9335f6a2.so.12.2.140", 12),
        ("libcublas.so.12", 12),
        ("libcufft.so.11", None),
    ],
)
def test_the_major_in_the_name_of_a_dependency(name, major, tmp_path):
    needed = compile_library(tmp_path / name, "", f"-Wl,-soname,{name}")
    path = compile_library(tmp_path / "liba.so", "", "-Wl,--no-as-needed", needed)
    assert read_gpu_code(str(path)) == ([], major)


@pytest.mark.parametrize(
    ("ptx", "cuda"),
    {(6, 5): (10, 2), (7, 8): (11, 8), (8, 5): (12, 5), (8, 7): (12, 8), (9, 0): (13, 0)}.items(),
)
def test_the_driver_that_ptx_needs(ptx, cuda, editable):
    path = editable("compute_75")
    overwrite(path, image_headers(path)[-1] + 24, struct.pack("<HH", *ptx[::-1]))
    [[image]] = read_gpu_code(str(path)).sources
    assert image.driver == cuda


@pytest.mark.parametrize(
    ("offset", "data", "words"),
    [
        (-16, b"\0", "header of its GPU code"),
        (-8, b"\xff" * 8, "header of its GPU code"),
        (4, bytes(12), "does not fit"),
        (8, b"\xff" * 3, "does not fit"),
        (28, b"\xff" * 4, "no valid target"),
    ],
)
def test_damage_is_named(offset, data, words, editable):
    path = editable("sm_90")
    overwrite(path, image_headers(path)[-1] + offset, data)
    error = judge(str(path), H100).error
    assert error.reason == "damaged" and words in error.detail


def test_inspect_shows_the_rest_of_a_damaged_file(editable):
    path = editable("sm_90")
    start, size = section_range(path, ".nvFatBinSegment")
    overwrite(path, start, bytes(size))
    shown = succeed("inspect", path)
    assert "damaged: " in shown and "lists nothing" in shown and "libc.so.6" in shown


@pytest.mark.parametrize(
    "limit", ["MAX_SOURCES", "MAX_IMAGES", "MAX_TARGETS", "MAX_GPU_TABLE_BYTES", "MAX_RELOCATIONS"]
)
def test_limits(limit, editable, monkeypatch):
    path = editable("sm_80", "sm_90")
    overwrite(path, section_range(path, ".nvFatBinSegment")[0] + 8, bytes(8))
    monkeypatch.setattr(fatbin, limit, 2)
    with pytest.raises(LoadError) as caught:
        read_gpu_code(str(path))
    assert caught.value.reason == "too_large"
    verdict = judge(str(path), H100)
    assert not verdict.error and "not checked" in verdict.warnings[0]


@pytest.mark.parametrize("relocatable", [False, True])
def test_damaged_gpu_sections_raise_only_load_error(relocatable, editable):
    if relocatable:
        flags = {"compiling": ["-rdc=true"], "linking": gencode(["sm_80"])}
        path = editable("sm_80 sm_90 compute_90", **flags)
    else:
        path = editable("sm_80", "sm_90", "compute_90")
    sound = path.read_bytes()
    [sections] = struct.unpack_from("<Q", sound, 40)
    regions = [(at - 16, 88) for at in image_headers(path)]
    regions += [(40, 24), (sections, len(sound) - sections)]
    names = [".nvFatBinSegment", ".shstrtab", "__nv_relfatbin" if relocatable else ".nv_fatbin"]
    regions += [section_range(path, name) for name in names]
    generator, outcomes = random.Random(7), set()
    for _ in range(1500):
        places = []
        for start, size in generator.choices(regions, k=generator.randint(1, 4)):
            width = generator.choice([1, 2, 4, 8])
            places.append(start + generator.randrange(size - width + 1) // width * width)
            data = generator.choice([bytes(width), b"\xff" * width, generator.randbytes(width)])
            overwrite(path, places[-1], data)
        try:
            read_gpu_code(str(path))
            outcomes.add("read")
        except LoadError as error:
            outcomes.add(error.reason)
        error = judge(str(path), H100).error
        assert error is None or str(error).replace("\n", "").isprintable()
        for at in places:
            overwrite(path, at, sound[at : at + 8])
    assert {"read", "damaged"} <= outcomes <= {"read", "damaged", "too_large", "truncated"}
