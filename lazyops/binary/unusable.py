"""Says what a file is, when it is not a shared library for this machine."""

from __future__ import annotations

import errno
import os
import stat

from lazyops.binary.elf import HEADER, HOST_IDENT, HOST_MACHINE, truncated
from lazyops.errors import LoadError, excerpt

_MAX_LINKS = 40

_MACHINE_NAMES = {
    2: "SPARC", 3: "x86 (i386)", 8: "MIPS", 20: "PowerPC", 21: "PowerPC 64", 22: "IBM Z (s390)",
    40: "ARM", 43: "SPARC 64", 50: "Itanium", 62: "x86-64 (x86_64)", 183: "aarch64 (ARM64)",
    190: "an NVIDIA GPU (CUDA)", 224: "an AMD GPU", 243: "RISC-V", 247: "BPF", 258: "LoongArch",
}  # fmt: skip

_SPECIAL_FILES = {
    stat.S_IFDIR: "a directory",
    stat.S_IFIFO: "a FIFO (named pipe)",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a character device",
    stat.S_IFBLK: "a block device",
}

_MACH_O_MAGIC = (
    b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xfe\xed\xfa\xcf", b"\xfe\xed\xfa\xce",
    b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf",
)  # fmt: skip

# Where a packed file has its mark, the mark, and what to call the file.
_PACKED = (
    (0, b"PK\3\4", "a zip archive, such as a wheel"),
    (0, b"PK\5\6", "an empty zip archive"),
    (0, b"\x1f\x8b", "a gzip archive"),
    (0, b"\xfd7zXZ\0", "an xz archive"),
    (0, b"BZh", "a bzip2 archive"),
    (0, b"\x28\xb5\x2f\xfd", "a zstd archive"),
    (0, b"7z\xbc\xaf", "a 7-Zip archive"),
    (0, b"\xed\xab\xee\xdb", "an RPM package"),
    (0, b"!<arch>\ndebian-binary", "a Debian package"),
    (257, b"ustar", "a tar archive"),
)

_OTHER_BUILD = f"use a build for Linux on {os.uname().machine}"
_LINK_SHARED = "compile with -fPIC and link with -shared, or use `lazyops build`"


def explain_unreadable(path: str, error: OSError | ValueError) -> LoadError:
    """Why opening or reading the file failed."""
    if not isinstance(error, OSError):
        return LoadError(path, "not_found", f"no such file can exist: {error}", "check the path")
    if error.errno == errno.ELOOP:
        message = "it is a symbolic link that leads round in a circle"
        return LoadError(path, "dangling_symlink", message, "point the link at the library")
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
        return _explain_absence(path)
    if error.errno in (errno.EACCES, errno.EPERM):
        return LoadError(
            path,
            "permission_denied",
            "it cannot be read: permission denied",
            "let this user read the file and enter the folders above it",
        )
    if error.errno in (errno.ENXIO, errno.ENODEV):
        try:
            return explain_special_file(path, os.stat(path).st_mode)
        except OSError:
            pass
    return LoadError(
        path,
        "unreadable",
        f"it cannot be read: {error.strerror}",
        "check the file system and the limit on open files, then retry",
    )


def _explain_absence(path: str) -> LoadError:
    target = path
    for _ in range(_MAX_LINKS):
        try:
            target = os.path.join(os.path.dirname(target), os.readlink(target))
        except OSError:
            break
    if target != path:
        return LoadError(
            path,
            "dangling_symlink",
            f"it is a symbolic link to {excerpt(target)}, which does not exist",
            "install the file that the link points to, or point it at the right one",
        )
    hint = "check the path, or build or install the library"
    if similar := _similar_file(path):
        hint = f"did you mean {excerpt(similar)}?"
    return LoadError(path, "not_found", f"there is no such file: {excerpt(path)}", hint)


def _similar_file(path: str) -> str | None:
    import difflib

    folder, name = os.path.split(path)
    try:
        libraries = [other for other in os.listdir(folder or ".") if ".so" in other]
    except OSError:
        return None
    matches = difflib.get_close_matches(name, libraries, n=1, cutoff=0.85)
    return os.path.join(folder, matches[0]) if matches else None


def explain_special_file(path: str, mode: int) -> LoadError:
    what = _SPECIAL_FILES.get(stat.S_IFMT(mode), "a special file")
    return LoadError(
        path, "not_a_file", f"it is {what}, not a library", "give the path of the .so file itself"
    )


def explain_content(path: str, head: bytes) -> LoadError:
    """What a file is, from its first bytes."""
    if not head:
        hint = "build or download it again, and check that the disk is not full"
        return LoadError(path, "empty", "it is empty (0 bytes)", hint)
    if b"\x7fELF".startswith(head[:4]):
        return _explain_elf(path, head)
    if head.startswith(_MACH_O_MAGIC):
        return LoadError(path, "wrong_platform", "it is built for macOS (Mach-O)", _OTHER_BUILD)
    if head.startswith(b"MZ"):
        return LoadError(path, "wrong_platform", "it is built for Windows (PE)", _OTHER_BUILD)
    if head.startswith(b"\0asm"):
        return LoadError(path, "wrong_platform", "it is built for WebAssembly", _OTHER_BUILD)
    for offset, mark, what in _PACKED:
        if head.startswith(mark, offset):
            hint = "install or unpack it, and register the .so file inside"
            return LoadError(path, "not_elf", f"it is {what}, not a library", hint)
    if head.startswith((b"!<arch>\n", b"!<thin>\n")):
        message = "it is a static library (an ar archive), not a shared one"
        return LoadError(path, "not_shared", message, _LINK_SHARED)
    if head.startswith(b"BC\xc0\xde"):
        message = "it is an object file of LLVM bitcode, not a shared library"
        return LoadError(path, "not_shared", message, _LINK_SHARED)
    what, hint = _describe_other(head)
    return LoadError(path, "not_elf", f"it is {what}, not a library", hint)


def _explain_elf(path: str, head: bytes) -> LoadError:
    if len(head) < HEADER.size:
        return truncated(path, len(head), HEADER.size, at_least=True)
    bits, order = head[4], head[5]
    if bits in (1, 2) and order in (1, 2) and head[6] == 1:
        type, machine = (
            int.from_bytes(head[at : at + 2], "little" if order == 1 else "big") for at in (16, 18)
        )
        if head[:7] != HOST_IDENT or HOST_MACHINE not in (machine, None):
            target = _MACHINE_NAMES.get(machine, f"machine type {machine}")
            if order != HOST_IDENT[5]:
                target = f"{'little' if order == 1 else 'big'}-endian {target}"
            if bits == 1:
                target = f"32-bit {target}"
            message = f"it is built for {target}, but this process is 64-bit {os.uname().machine}"
            return LoadError(path, "wrong_platform", message, _OTHER_BUILD)
        kinds = {1: "a relocatable object file (.o)", 2: "an executable", 4: "a core dump"}
        if type in kinds:
            return not_shared(path, kinds[type])
    hint = "download or build it again"
    return LoadError(path, "damaged", "it is damaged: its ELF header is not valid", hint)


def not_shared(path: str, what: str) -> LoadError:
    return LoadError(path, "not_shared", f"it is {what}, not a shared library", _LINK_SHARED)


def _describe_other(head: bytes) -> tuple[str, str]:
    """What to call a file with no magic number, and what to do about it."""
    download = "the download failed: check its address and credentials, and fetch it again"
    if not head.strip(b"\0"):
        return "filled with zeros at its start", "an unfinished download or copy: fetch it again"
    text = head.decode("utf-8-sig", "replace").strip()
    if "\0" in text or text.count("\ufffd") > 2:
        what = f"data of an unknown kind (it starts with {head[:8].hex(' ')})"
        return what, "check the path, or download or build the library again"
    lowered = text.lower()
    squeezed = "".join(text.split())
    first_line = excerpt(text.partition("\n")[0].strip()[:80])
    if lowered.startswith(("version https://git-lfs", "version https://hawser")):
        return "a Git LFS pointer", "run `git lfs install` and `git lfs pull` in the repository"
    if text.startswith("/annex/objects/") or ".git/annex/objects/" in first_line:
        return "a git-annex pointer", "run `git annex get` on it"
    if text.startswith("<") and any(tag in lowered for tag in ("html", "<body", "<head")):
        start = lowered.find("<title>")
        title = excerpt(text[start + 7 :].partition("<")[0].strip()[:80]) if start >= 0 else ""
        return f'an HTML page ("{title}")' if title else "an HTML page", download
    if text.startswith("<"):
        return "an XML document, such as a server's error", download
    if squeezed.startswith(('{"', '[{"')):
        return f"a JSON document ({first_line})", download
    if any(f"{word}(" in squeezed for word in ("GROUP", "INPUT", "OUTPUT_FORMAT")):
        words = text.replace("(", " ").replace(")", " ").split()
        real = next((word for word in words if ".so" in word), "")
        hint = f"register the library that it names{': ' if real else ''}{excerpt(real)}"
        return "a linker script", hint
    if len(text.split()) == 1 and ".so" in text:
        what = f"a text file that holds only the name {first_line}"
        return what, "a symbolic link was copied as text: register the file that it names"
    if text.startswith("#!"):
        return f"a script ({first_line})", "give the path of the compiled .so file"
    if "#include" in text:
        return "C or C++ source text", "compile it first, with `lazyops build`"
    hint = "give the path of a compiled .so file; for Python operators use register_module"
    return f'a text file (it starts with "{first_line}")', hint
