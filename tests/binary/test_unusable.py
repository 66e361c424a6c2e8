import gzip
import io
import os
import socket
import struct
import tarfile

import pytest

from lazyops.binary.manifest import read_manifest
from lazyops.errors import LoadError
from support import run_python


def elf_header(bits, order, type, machine):
    fields = struct.pack("<HHI" if order == 1 else ">HHI", type, machine, 1)
    return (b"\x7fELF" + bytes([bits, order, 1]) + bytes(9) + fields).ljust(200, b"\0")


def tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("libops.so"))
    return buffer.getvalue()


def refusal(path):
    with pytest.raises(LoadError) as caught:
        read_manifest(str(path))
    assert caught.value.hint
    return caught.value


CONTENTS = [
    (gzip.compress(b"library"), "not_elf", "gzip"),
    (tar(), "not_elf", "tar archive"),
    (b"!<arch>\ndebian-binary   ", "not_elf", "Debian package"),
    (b"\xef\xbb\xbf\r\n<HTML><title>Sign in</title>", "not_elf", 'HTML page ("Sign in")'),
    (b"<?xml version='1.0'?><Error>AccessDenied</Error>", "not_elf", "XML"),
    (b'{ "message": "Not Found" }', "not_elf", "JSON"),
    (b"INPUT(libncurses.so.6 -ltinfo)\n", "not_elf", "libncurses.so.6"),
    (b"libops.so.1.2", "not_elf", "symbolic link"),
    (b"#include <lazyops.h>\n", "not_elf", "lazyops build"),
    (b"\x1b]0;owned\x07 hello there", "not_elf", r"\x1b]0;owned\x07"),
    (bytes(5000), "not_elf", "zeros"),
    (bytes(range(255, 0, -1)), "not_elf", "ff fe fd"),
    (b"!<thin>\n", "not_shared", "static"),
    (b"\xca\xfe\xba\xbe" + bytes(60), "wrong_platform", "macOS"),
    (elf_header(1, 1, 3, 40), "wrong_platform", "32-bit ARM"),
    (elf_header(2, 2, 3, 22), "wrong_platform", "big-endian IBM Z"),
    (elf_header(2, 1, 3, 243), "wrong_platform", "RISC-V"),
    (elf_header(9, 9, 3, 62), "damaged", "header"),
    (b"\x7fEL", "truncated", "3 of at least 64"),
]


@pytest.mark.parametrize(("content", "reason", "mention"), CONTENTS, ids=[c[2] for c in CONTENTS])
def test_the_content_is_named(tmp_path, content, reason, mention):
    (tmp_path / "libops.so").write_bytes(content)
    error = refusal(tmp_path / "libops.so")
    assert error.reason == reason
    assert mention in str(error)


def test_special_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("libops.so")
        assert "a socket" in refusal("libops.so").detail
    assert "character device" in refusal("/dev/zero").detail


def test_links_are_followed_to_the_missing_end(tmp_path):
    (tmp_path / "liba.so").symlink_to("liba.so.1")
    (tmp_path / "liba.so.1").symlink_to("liba.so.1.2")
    (tmp_path / "libloop.so").symlink_to("libloop.so")
    assert "liba.so.1.2" in refusal(tmp_path / "liba.so").detail
    assert refusal(tmp_path / "libloop.so").reason == "dangling_symlink"


def test_a_mistyped_name_gets_a_suggestion(tmp_path):
    (tmp_path / "libacme.so").touch()
    assert "libacme.so?" in refusal(tmp_path / "libacne.so").hint
    assert refusal("lib\0.so").reason == "not_found"


def test_a_file_that_this_user_may_not_read(tmp_path):
    (tmp_path / "libops.so").touch(mode=0)
    source = """
        import os, sys
        from lazyops.binary import manifest, unusable
        if os.geteuid() == 0:
            os.seteuid(65534)
        try:
            manifest.read_manifest(sys.argv[1])
        except OSError as error:
            print(error.reason)
    """
    assert run_python(source, tmp_path / "libops.so") == "permission_denied\n"


def test_refusing_leaks_no_descriptor(tmp_path):
    (tmp_path / "libops.so").write_text("text")
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        refusal(tmp_path / "libops.so")
        refusal(tmp_path)
    assert len(os.listdir("/proc/self/fd")) <= before
