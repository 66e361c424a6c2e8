"""Keeps what PyInstaller cannot see: the plugins, and the modules that are imported by name."""

import os
from glob import escape, glob

from PyInstaller.utils.hooks import collect_submodules, copy_metadata

from lazyops.frameworks import KINDS
from lazyops.kinds import ENTRY_POINT_GROUP
from lazyops.kinds.native import plugin_folders
from lazyops.machine.distributions import entry_points, file_in_package

_ON_USE = ("graph", "runtime", "kinds", "registry", "packages", "watching")
hiddenimports = [name for part in _ON_USE for name in collect_submodules(f"lazyops.{part}")]
hiddenimports += ["lazyops._native.arrays", "lazyops._native.engine"]
# A kind imports its framework by name, so this brings in none that the program does not use.
hiddenimports += [address.partition(":")[0] for address in KINDS.values()]
hiddenimports += ["lazyops.frameworks.saved_models", "lazyops.frameworks.torch.ops_hook"]
binaries, datas = [], []

for path in (path for folder in plugin_folders() for path in glob(f"{escape(folder)}/*.*")):
    stem, suffix = os.path.splitext(os.path.basename(path))
    if suffix == ".py":
        hiddenimports.append(f"lazyops.plugins.{stem}")
    else:
        (binaries if suffix == ".so" else datas).append((path, "lazyops/plugins"))

for group in ("lazyops.libraries", ENTRY_POINT_GROUP):
    for entry in entry_points(group):
        package, _, file = map(str.strip, entry.value.partition(":"))
        datas += copy_metadata(entry.distribution.name)
        if file and group != ENTRY_POINT_GROUP:
            folder = os.path.join(*package.split("."), os.path.dirname(file))
            binaries.append((file_in_package(package, file, entry.distribution), folder))
        else:
            hiddenimports.append(package)
