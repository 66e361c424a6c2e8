"""The broken shared libraries that people meet by accident, built with gcc and g++."""

import io
import os
import platform
import struct
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from support import compile_library

ON_ARM = platform.machine() == "aarch64"
FOREIGN_MACHINE, FOREIGN_NAME = (62, "x86") if ON_ARM else (183, "aarch64")
BAD_OPCODE = ".inst 0" if ON_ARM else "ud2"
# The table pushes the dynamic section far enough back that half the file no longer holds it.
HEALTHY = "const char table[1 << 17] = {42}; int op_entry(void) { return table[0]; }"
KERNEL = "const char weights[1 << 17] = {42}; int kernel(void) { return weights[0]; }"
CALLER = "int {0}(void); int op_entry(void) {{ return {0}(); }}"
CXX_CALLER = (
    'namespace acme { int gemm(int, float); }extern "C" int op_entry() { return acme::gemm(1, 2); }'
)
STRING_API = "#include <string>\nnamespace acme { int lookup(const std::string&); }\n"
BIG_TLS = (
    '__thread char scratch[1 << 20] __attribute__((tls_model("initial-exec")));'
    "int op_entry(void) { return ++scratch[0]; }"
)
LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 1048576\n".encode()
HTML = b"<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head><body></body></html>\n"
LD_SCRIPT = b"/* GNU ld script\n   Use the versioned library. */\nGROUP ( libops.so.1 libm.so.6 )\n"
MACH_O = struct.pack("<8I", 0xFEEDFACF, 0x0100000C, 0, 6, 0, 0, 0x85, 0).ljust(4096, b"\0")
PE = (b"MZ".ljust(60, b"\0") + struct.pack("<I4sH", 64, b"PE\0\0", 0x8664)).ljust(4096, b"\0")


class Case(NamedTuple):
    """`mentions` is what a good message contains, in any letter case."""

    name: str
    reason: str
    mentions: list[str]
    make: Callable[[Path], object]

    @property
    def needs_isolation(self):
        """Whether the fault is in a constructor, so that only running it shows it."""
        return self.reason.startswith("init_")

    def build(self, folder):
        """Make the library, under a name that does not give its fault away, and return its path."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        path = Path(folder) / "libops.so"
        self.make(path)
        return path

    def unmentioned(self, error, folder):
        """What the error should say and does not. The folder's own name does not count."""
        text = str(error).replace(str(folder), "").lower()
        return [mention for mention in self.mentions if mention.lower() not in text]


def compile_to(out, source, *flags):
    command = ["gcc", "-x", "c", "-", "-fPIC", "-o", str(out), *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return out


def shared(out, source, *flags, needs=None, cxx=False):
    """A library that may need another, which it seeks in its own folder."""
    if needs is not None:
        flags += (f"-L{needs.parent}", f"-l:{needs.name}", "-Wl,-rpath,$ORIGIN")
    return compile_library(out, source, *flags, cxx=cxx)


def content(data):
    return lambda out: out.write_bytes(data)


def library(source, cxx=False):
    return lambda out: shared(out, source, cxx=cxx)


def patched(offset, data):
    def build(out):
        with shared(out, HEALTHY).open("r+b") as file:
            file.seek(offset)
            file.write(data)

    return build


def constructor(body, header="stdlib.h", cxx=False):
    start = f"#include <{header}>\n__attribute__((constructor)) static void start(void)"
    return library(f"{start} {{ {body}; }}", cxx)


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


def wheel(out):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("acme/libops.so", shared(out, HEALTHY).read_bytes())
    out.write_bytes(buffer.getvalue())


def static_archive(out):
    member = compile_to(out, HEALTHY, "-c").read_bytes()
    header = f"!<arch>\n{'ops.o/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(member):<10}`\n"
    out.write_bytes(header.encode() + member)


def damaged_dependency(name, damage):
    def build(out):
        dependency = shared(out.with_name(name), KERNEL)
        shared(out, CALLER.format("kernel"), needs=dependency)
        damage(dependency)

    return build


def missing_transitive_dependency(out):
    leaf = shared(out.with_name("libacme_leaf.so"), KERNEL)
    source = "int kernel(void); int middle(void) { return kernel(); }"
    middle = shared(out.with_name("libacme_middle.so"), source, needs=leaf)
    shared(out, CALLER.format("middle"), needs=middle)
    leaf.unlink()


def string_abi_mismatch(out):
    source = STRING_API + "int acme::lookup(const std::string& key) { return key.size(); }"
    old = shared(out.with_name("libacme_text.so"), source, "-D_GLIBCXX_USE_CXX11_ABI=0", cxx=True)
    source = STRING_API + 'extern "C" int op_entry() { return acme::lookup("relu"); }'
    shared(out, source, "-D_GLIBCXX_USE_CXX11_ABI=1", "-Wl,--no-as-needed", needs=old, cxx=True)


def symbol_version_too_new(out):
    script = out.with_name("versions.map")

    def runtime(version):
        script.write_text(f"{version} {{ global: kernel; local: *; }};")
        return shared(out.with_name("libacme_rt.so"), KERNEL, f"-Wl,--version-script={script}")

    shared(out, CALLER.format("kernel"), needs=runtime("ACME_2.0"))
    runtime("ACME_1.0")
    script.unlink()


CASES = [
    Case("missing_file", "not_found", ["no such file"], lambda out: None),
    Case(
        "dangling_symlink",
        "dangling_symlink",
        ["link", "libops.so.1"],
        lambda out: out.symlink_to("libops.so.1"),
    ),
    Case("directory", "not_a_file", ["is a directory"], Path.mkdir),
    Case("fifo", "not_a_file", ["FIFO"], os.mkfifo),
    Case("empty_file", "empty", ["empty"], content(b"")),
    Case("git_lfs_pointer", "not_elf", ["Git LFS"], content(LFS)),
    Case("html_page", "not_elf", ["HTML"], content(HTML)),
    Case("linker_script", "not_elf", ["linker script"], content(LD_SCRIPT)),
    Case("wheel", "not_elf", ["zip"], wheel),
    Case("static_archive", "not_shared", ["static", "archive"], static_archive),
    Case("object_file", "not_shared", ["relocatable"], lambda out: compile_to(out, HEALTHY, "-c")),
    Case(
        "pie_executable",
        "not_shared",
        ["executable"],
        lambda out: compile_to(out, "int main(void) {}", "-pie"),
    ),
    Case("truncated", "truncated", ["truncated"], lambda out: cut_in_half(shared(out, HEALTHY))),
    Case(
        "wrong_machine",
        "wrong_platform",
        [FOREIGN_NAME],
        patched(18, struct.pack("<H", FOREIGN_MACHINE)),
    ),
    Case("elf_32_bit", "wrong_platform", ["32"], patched(4, b"\1")),
    Case("mach_o", "wrong_platform", ["macOS"], content(MACH_O)),
    Case("windows_pe", "wrong_platform", ["Windows"], content(PE)),
    Case(
        "missing_dependency",
        "missing_dependency",
        ["libacme_core.so"],
        damaged_dependency("libacme_core.so", Path.unlink),
    ),
    Case(
        "missing_transitive_dependency",
        "missing_dependency",
        ["libacme_leaf.so", "libacme_middle.so"],
        missing_transitive_dependency,
    ),
    Case(
        "truncated_dependency",
        "truncated",
        ["libacme_blas.so", "truncated"],
        damaged_dependency("libacme_blas.so", cut_in_half),
    ),
    Case(
        "undefined_c_symbol",
        "undefined_symbol",
        ["acme_kernel"],
        library(CALLER.format("acme_kernel")),
    ),
    Case(
        "undefined_cxx_symbol",
        "undefined_symbol",
        ["acme::gemm(int, float)"],
        library(CXX_CALLER, cxx=True),
    ),
    Case(
        "cxx11_abi_mismatch",
        "abi_mismatch",
        ["acme::lookup", "_GLIBCXX_USE_CXX11_ABI"],
        string_abi_mismatch,
    ),
    Case(
        "symbol_version_too_new",
        "symbol_version",
        ["ACME_2.0", "libacme_rt.so"],
        symbol_version_too_new,
    ),
    Case(
        "other_python",
        "python_mismatch",
        ["PyString_FromString", "Python"],
        library(CALLER.format("PyString_FromString")),
    ),
    Case("static_tls_exhausted", "static_tls", ["static TLS"], library(BIG_TLS)),
    Case("constructor_aborts", "init_crash", ["SIGABRT"], constructor("abort()")),
    Case(
        "constructor_throws",
        "init_crash",
        ["Relu registered twice"],
        constructor('throw std::runtime_error("Relu registered twice")', "stdexcept", cxx=True),
    ),
    Case(
        "constructor_segfaults",
        "init_crash",
        ["SIGSEGV"],
        constructor("int *volatile registry = 0; *registry = 1"),
    ),
    Case(
        "constructor_illegal_instruction",
        "init_crash",
        ["SIGILL"],
        constructor(f'__asm__("{BAD_OPCODE}")'),
    ),
    Case("constructor_exits", "init_exit", ["exit", "37"], constructor("exit(37)")),
    Case(
        "constructor_hangs", "init_hang", ["timed out"], constructor("for (;;) pause()", "unistd.h")
    ),
]

STATIC_CASES = [case for case in CASES if not case.needs_isolation]
