"""Finds the installed package that has an operator which nobody has registered."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from lazyops.binary.contents import strings_in
from lazyops.errors import LoadError
from lazyops.kinds.build import Build
from lazyops.packages.observe import environment_of


def installed_providers(name: str, kind: str) -> Iterator[str]:
    """A line for each plugin that declares the name, or library of the kind that spells it out."""
    environment = environment_of()
    marks = {os.fsencode(part) for part in name.split("::")}
    for distribution in environment.distributions.values():
        # The framework's own files mention much that they do not have.
        for path in distribution.native_files if distribution.name != kind else ():
            with suppress(LoadError):
                build = Build(path, "native" if kind == "native" else None)
                is_declared = any(key[0] == name for key in build.names or ())
                is_alike = build.kind_name == kind != "native"
                if is_declared or (is_alike and strings_in(path, marks) == marks):
                    yield f"{distribution} has {name} in {path}: pass that to lazyops.register"
    namespace = name.rpartition("::")[0]
    for distribution in (
        environment.providers_of(namespace)[:1] if re.fullmatch(r"\w+", namespace) else ()
    ):
        yield f"{distribution} is installed: `import {namespace}` may register it"
