"""Says what a file is, when it is not a shared library for this machine."""

from __future__ import annotations

import errno
import os
import stat

from lazyops.binary.sniff import Content
from lazyops.errors import LoadError, excerpt

_MAX_LINKS = 40

_SPECIAL_FILES = {
    stat.S_IFDIR: "a directory",
    stat.S_IFIFO: "a FIFO (named pipe)",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a character device",
    stat.S_IFBLK: "a block device",
}

OTHER_BUILD = f"use a build for Linux on {os.uname().machine}"

_HINTS = {
    "zip": "install or unpack it, and register the .so file inside",
    "packed": "install or unpack it, and register the .so file inside",
    "json": "if that is a server's answer, the download failed: fetch it again",
    "link": "register the library that it names",
    "source": "compile it first, with `lazyops build`",
    "text": "give the path of a compiled .so file; for Python operators use register_module",
}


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


def archive_holding(path: str) -> str | None:
    """The zip file that a path leads through, as those of zipimport do."""
    while (above := os.path.dirname(path)) != path and not os.path.isdir(above):
        if os.path.isfile(path := above):
            import zipfile

            return path if zipfile.is_zipfile(path) else None
    return None


def inside_archive(path: str, archive: str) -> LoadError:
    message = f"it is inside the zip archive {excerpt(archive)}, and only a real file can be loaded"
    return LoadError(
        path, "in_archive", message, "install or unpack the archive, and use that copy"
    )


def _explain_absence(path: str) -> LoadError:
    if archive := archive_holding(path):
        return inside_archive(path, archive)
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


def explain_content(path: str, content: Content) -> LoadError:
    """For a file that is not ELF."""
    if content.format == "empty":
        hint = "build or download it again, and check that the disk is not full"
        return LoadError(path, "empty", "it is empty (0 bytes)", hint)
    if content.format == "foreign":
        return LoadError(path, "wrong_platform", f"it is {content.title}", OTHER_BUILD)
    if content.format == "unlinked":
        return not_shared(path, content.title)
    hint = _HINTS.get(content.format, "check the path, or download or build the library again")
    return LoadError(path, "not_elf", f"it is {content.title}, not a library", content.cure or hint)


def not_shared(path: str, what: str) -> LoadError:
    hint = "compile with -fPIC and link with -shared, or use `lazyops build`"
    return LoadError(path, "not_shared", f"it is {what}, not a shared library", hint)


def truncated(path: str, size: int, full_size: int, at_least: bool = False) -> LoadError:
    return LoadError(
        path,
        "truncated",
        f"it is truncated ({size:,} of {'at least ' if at_least else ''}{full_size:,} bytes)",
        "download or copy it again, and check that the disk is not full",
    )
