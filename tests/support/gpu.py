"""Builds real CUDA libraries, which takes nvcc but no GPU."""

import fcntl
import shutil
import struct
import subprocess
import sys
from pathlib import Path

from support.elf import section_range

INSTALLED = Path(sys.prefix) / "cuda"
TARGETS = [
    *("sm_75", "sm_80", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100f", "sm_120"),
    *("compute_75", "compute_90", "compute_90a", "compute_100"),
]

# Weak, so that several objects can be linked into one library.
_KERNEL = """
static __global__ void idle() {}
extern "C" __attribute__((weak)) int launch() {
  idle<<<1, 1>>>();
  cudaError_t refusal = cudaGetLastError();
  return refusal != cudaSuccess ? refusal : cudaDeviceSynchronize();
}
"""


def nvcc(*arguments):
    toolkit = INSTALLED / "compiler" / "nvidia" / "cu13"
    if toolkit.exists():
        command = [toolkit / "bin" / "nvcc", f"-L{toolkit / 'lib'}"]
    else:
        assert shutil.which("nvcc"), "there is no nvcc: run scripts/install-cuda"
        command = ["nvcc"]
    subprocess.run([*command, "-Xcompiler=-fPIC", *arguments], check=True)


def gencode(targets):
    return [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in targets]


class Builder:
    """Compiles each source once, even where several processes share the folder."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def _once(self, name, make):
        path = self.folder / name
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(path)
        return path

    def object(self, targets, *flags):
        def make(path):
            path.with_suffix(".cu").write_text(_KERNEL)
            nvcc("-c", *gencode(targets.split()), *flags, path.with_suffix(".cu"), "-o", path)

        return self._once(f"{_file_name(targets, *flags)}.o", make)

    def library(self, *sources, compiling=(), linking=()):
        """Each of `sources` has the targets of one source file, such as "sm_80 compute_80"."""
        objects = [self.object(targets, *compiling) for targets in sources]
        return self._once(
            f"lib{_file_name(*sources, *compiling, *linking)}.so",
            lambda path: nvcc("-shared", *objects, *linking, "-o", path),
        )


def _file_name(*words):
    return "-".join("".join(char if char.isalnum() else "_" for char in word) for word in words)


def image_headers(path):
    """The file offset of each image's header, found by walking the section from its start."""
    data = Path(path).read_bytes()
    at, size = section_range(path, ".nv_fatbin")
    end, found = at + size, []
    while at < end:
        if data[at : at + 4] == b"\x50\xed\x55\xba":
            at += 16
        else:
            found.append(at)
            at += sum(struct.unpack_from("<4xIQ", data, at))
    return found
