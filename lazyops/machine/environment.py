"""A Python and the distributions that it can import, read from their records and never run."""

from __future__ import annotations

import csv
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import importlib_metadata

NATIVE_FILE = re.compile(r".*\.(so(\.\d[\w.]*)?|pyd|dylib|dll)", re.IGNORECASE)
# What follows a module's name in a file that is for one Python, or for all by the stable ABI.
EXTENSION_TAG = re.compile(r"\.((cpython|pypy|graalpy)[^./]*|abi3t?)\.so$|(\.[^./]*)?\.pyd$")
# Some wheels install these beside their package, by mistake.
_STRAYS = {"benchmarks", "bin", "doc", "docs", "examples", "scripts", "setup", "test", "tests"}


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Distribution:
    """`root` is the folder from which it is imported."""

    def __init__(self, record: Any) -> None:
        self._record = record
        self.root = os.path.abspath(str(record.locate_file("")))
        # Parsing all of it, with the description, would take most of the time.
        head = self.read("METADATA") or self.read("PKG-INFO")
        self._headers = re.findall(r"(?m)^([\w-]+): *(.*?)\s*$", re.split(r"\n\r?\n", head)[0])
        self.name = next(iter(self._values("Name")), "")
        self.version = next(iter(self._values("Version")), "")

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def read(self, name: str) -> str:
        with suppress(OSError, ValueError):
            return str(self._record.read_text(name) or "")
        return ""

    def _values(self, header: str) -> list[str]:
        return [value for name, value in self._headers if name == header]

    @property
    def requirements(self) -> list[str]:
        return self._values("Requires-Dist")

    @property
    def tags(self) -> list[str]:
        return re.findall(r"(?m)^Tag: *(\S+)", self.read("WHEEL"))

    @cached_property
    def files(self) -> list[str]:
        """Relative to `root`. Without a record, as on Debian, what is in its folders."""
        with suppress(csv.Error):
            if rows := list(csv.reader(self.read("RECORD").splitlines())):
                return [row[0] for row in rows if row]
        tops = (os.path.join(self.root, top) for top in self.read("top_level.txt").split())
        return [os.path.relpath(path, self.root) for top in tops for path in files_under(top)]

    @cached_property
    def native_files(self) -> list[str]:
        names = filter(NATIVE_FILE.fullmatch, self.files)
        return [os.path.normpath(os.path.join(self.root, name)) for name in names]

    @cached_property
    def modules(self) -> list[str]:
        """Its outermost packages and modules, which may be inside a namespace package."""
        packages = {name[:-12] for name in self.files if name.endswith("/__init__.py")}
        found = set()
        for name in self.files:
            if name.endswith(".py") or EXTENSION_TAG.search(name):
                parts = name.split("/")
                parts[-1] = parts[-1].partition(".")[0]
                depth = next(
                    (n for n in range(len(parts)) if "/".join(parts[:n]) in packages), None
                )
                found.add(".".join(parts[:depth]))
        sound = (name for name in found if all(map(str.isidentifier, name.split("."))))
        # An editable install records only its finder.
        real = [name for name in sound if not name.startswith(("__editable__", "_editable"))]
        real = [name for name in real if name.partition(".")[0] not in _STRAYS] or real
        if self.is_editable:
            real += filter(str.isidentifier, self.read("top_level.txt").split())
        return sorted(set(real))

    def main_modules(self) -> list[str]:
        """What its users import: its namesake, and any public package that holds native code."""
        holders = [
            f"{os.path.relpath(path, self.root)}/".replace(".", "/") for path in self.native_files
        ]
        public = [name for name in self.modules if "._" not in f".{name}"] or self.modules
        chosen = [
            name
            for name in public
            if normalised(name) == normalised(self.name)
            or any(path.startswith(name.replace(".", "/") + "/") for path in holders)
        ]
        return chosen or public or ([self.name.replace("-", "_")] if self.is_editable else [])

    @property
    def origin(self) -> dict[str, Any]:
        """Empty unless it was installed from a URL or a folder."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self.read("direct_url.json")))
        return {}

    @property
    def is_editable(self) -> bool:
        return bool(self.origin.get("dir_info", {}).get("editable"))


def files_under(folder: str) -> Iterator[str]:
    for above, folders, names in os.walk(folder):
        folders.sort()
        yield from (os.path.join(above, name) for name in sorted(names))


@dataclass(frozen=True)
class Environment:
    """The fields are as `agent.describe_python` gives them."""

    executable: str
    version: str
    path: Sequence[str]
    prefix: str
    sites: Sequence[str]
    suffixes: Sequence[str]
    libraries: Sequence[str] = field(default=(), compare=False)

    @property
    def python(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @cached_property
    def every_distribution(self) -> list[Distribution]:
        """In the order of the path, with those that an earlier one of the same name hides."""
        records = importlib_metadata.distributions(path=list(self.path))
        return [each for each in map(Distribution, records) if each.name]

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        return {normalised(each.name): each for each in reversed(self.every_distribution)}

    def providers_of(self, module: str) -> list[Distribution]:
        """Those that install the module, the package that it is in, or a part of it."""
        top = module.partition(".")[0]
        likely = (
            each
            for each in self.every_distribution
            if top in each.read("RECORD") + each.read("top_level.txt")
        )
        return [
            each
            for each in likely
            if any(
                f"{module}.".startswith(f"{name}.") or name.startswith(f"{module}.")
                for name in each.modules
            )
        ]

    def users_of(self, wanted: Distribution) -> list[Distribution]:
        """Those that require it, if only for an extra."""
        return [
            each
            for each in self.distributions.values()
            if any(
                normalised(re.split(r"[^\w.-]", text)[0]) == normalised(wanted.name)
                for text in each.requirements
            )
        ]

    @cached_property
    def _owners(self) -> dict[str, Distribution]:
        return {
            os.path.realpath(path): each
            for each in reversed(self.every_distribution)
            if re.search(r"\.(so|pyd|dylib|dll)\b", each.read("RECORD") or ".so")
            for path in each.native_files
        }

    def owner_of(self, path: str) -> Distribution | None:
        return self._owners.get(os.path.realpath(path))

    def files_named(self, start: str) -> list[str]:
        """The native files, of distributions and of the conda prefix, whose names start so."""
        found = [path for each in self.every_distribution for path in each.native_files]
        for prefix in dict.fromkeys(filter(None, [self.prefix, os.environ.get("CONDA_PREFIX")])):
            with suppress(OSError):
                found += (f"{prefix}/lib/{name}" for name in sorted(os.listdir(f"{prefix}/lib")))
        return [path for path in dict.fromkeys(found) if os.path.basename(path).startswith(start)]

    def install_command(self, beside: Distribution, *arguments: str) -> str | None:
        """For the tool that installed `beside`, and its folder. None unless that is pip or uv."""
        tool = {
            "pip": [self.executable, "-m", "pip", "install"],
            "uv": ["uv", "pip", "install", "--python", self.executable],
        }.get(beside.read("INSTALLER").strip())
        target = [] if beside.root in self.sites else ["--upgrade", "--target", beside.root]
        return shlex.join([*tool, *dict.fromkeys([*target, *arguments])]) if tool else None

    def reinstall_command(self, distribution: Distribution) -> str | None:
        """None where it is not known how it came, as for a local build."""
        if distribution.read("INSTALLER").strip() == "conda":
            return self._conda_command(distribution)
        if distribution.origin or "+" in distribution.version:
            return None
        wanted = f"{distribution.name}=={distribution.version}"
        return self.install_command(distribution, "--force-reinstall", "--no-deps", wanted)

    def _conda_command(self, distribution: Distribution) -> str | None:
        """conda has names of its own, so ask its records which package has the files."""
        for name in distribution.native_files[:1]:
            for path in files_under(f"{self.prefix}/conda-meta"):
                with suppress(OSError, ValueError, LookupError), open(path, "rb") as file:
                    record = json.load(file)
                    if os.path.relpath(name, self.prefix) in record["files"]:
                        words = ["--prefix", self.prefix, "--force-reinstall", record["name"]]
                        return shlex.join(["conda", "install", *words])
        return None
