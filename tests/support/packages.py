"""Installed packages with native code, made in a test's own folder."""

import json
import os
import sysconfig

from support import compile_library
from support.cli import lazyops_command

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&definition); }
"""
KERNEL = "int kernel(void) { return 1; }"
CALLS_KERNEL = "int kernel(void); int use(void) { return kernel(); }"
IMPORTS = "from . import _C\n"
OPENS = "import ctypes\nctypes.CDLL(__path__[0] + '/libops.so')\n"


def swallowed(body):
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    return f"try:\n{indented}except Exception:\n    pass\n"


class Site:
    """A folder for PYTHONPATH."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def library(self, name, source, *flags):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        include = f"-I{sysconfig.get_path('include')}"
        return compile_library(path, source, include, f"-Wl,-soname,{path.name}", *flags)

    def extension(self, source="", *flags, suffix=SUFFIX):
        return self.library(f"acme/_C{suffix}", MODULE + source, *flags)

    def needing(self, soname, name=f"acme/_C{SUFFIX}"):
        """A library whose dependency is gone."""
        dependency = self.library(soname, KERNEL)
        path = self.library(name, MODULE * ("_C." in name) + CALLS_KERNEL, dependency)
        dependency.unlink()
        return path

    def cut_extension(self):
        path = self.extension("const char table[1 << 17] = {1};")
        os.truncate(path, path.stat().st_size // 2)
        return path

    def install(self, init=IMPORTS, name="acme", top="acme", version="1.0", requires=(), tag=None):
        (self.folder / top).mkdir(exist_ok=True)
        if init is not None:
            (self.folder / top / "__init__.py").write_text(init)
        info = self.folder / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        (info / "METADATA").write_text("\n".join(lines) + "\n")
        (info / "INSTALLER").write_text("pip\n")
        if tag:
            (info / "WHEEL").write_text(f"Tag: {tag}\n")
        files = (path for path in (self.folder / top).rglob("*") if path.is_file())
        (info / "RECORD").write_text("".join(f"{p.relative_to(self.folder)},,\n" for p in files))

    def environment(self, **variables):
        cache = str(self.folder.parent / "cache")
        return {**os.environ, "PYTHONPATH": str(self.folder), "XDG_CACHE_HOME": cache, **variables}

    def check(self, *arguments, **variables):
        """The one record of `lazyops check`, by default for acme, with its words in `text`."""
        environment = self.environment(**variables)
        words = ("check", *(arguments or ["acme"]), "--json")
        result = lazyops_command(*words, env=environment, cwd=self.folder.parent)
        assert result.stdout, result.stderr
        [record] = json.loads(result.stdout)
        assert result.returncode == (0 if record["ok"] else 1), result.stderr
        error = record["error"] or {}
        text = "\n".join([*error.values(), *record["warnings"]])
        return {**record, "reason": error.get("reason"), "text": text}
