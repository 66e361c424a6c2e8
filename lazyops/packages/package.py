"""An installed package as its files show it, before anything is run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from lazyops.errors import LoadError
from lazyops.machine.environment import NATIVE_FILE, Distribution, Environment, files_under
from lazyops.packages.builds import foreign_build, unusable_files
from lazyops.packages.causes import about


@dataclass
class Package:
    """`modules` are what its users import, and `owners` the distributions that install them."""

    modules: Sequence[str]
    owners: Sequence[Distribution]
    environment: Environment

    @cached_property
    def folders(self) -> list[str]:
        """Where its modules could be, in the order in which Python looks."""
        roots = self.environment.path
        return [os.path.join(root, *name.split(".")) for name in self.modules for root in roots]

    @cached_property
    def files(self) -> list[str]:
        """Its native files: by the record or, if it was copied into place, by its folder."""
        if self.owners:
            return self.owners[0].native_files
        folder = next((each for each in self.folders if os.path.isfile(f"{each}/__init__.py")), "")
        return list(filter(NATIVE_FILE.fullmatch, files_under(folder)))

    @property
    def tags(self) -> list[str]:
        return self.owners[0].tags if self.owners else []

    def foreign_build(self) -> LoadError | None:
        return foreign_build(self.files, self.tags, self.environment)

    def has_record_of(self, path: str) -> bool:
        return any(os.path.abspath(path) in owner.native_files for owner in self.owners)

    def owns(self, path: str) -> bool:
        inside = tuple(f"{folder}{end}" for folder in self.folders for end in "/.")
        return "/" in path and (
            os.path.abspath(path).startswith(inside) or self.has_record_of(path)
        )

    def untried_faults(self) -> Iterator[str]:
        """For a package whose import passed, since a later call may try these."""
        errors = list(unusable_files(self.files, self.tags, self.environment))
        more = f"; {len(errors) - 1} more of its files are unusable" if len(errors) > 1 else ""
        for error in errors[:1]:
            yield about("", error, self.environment, f"; the import does not try it{more}").detail

    def rivals(self) -> Iterator[str]:
        """Other copies that Python would import in its place, or that have overwritten it."""
        if not self.owners or (owner := self.owners[0]).is_editable:
            return
        variable = os.environ.get("PYTHONPATH", "").split(":")
        causes = {os.path.abspath(each): ", because of PYTHONPATH" for each in variable if each}
        causes.setdefault(os.getcwd(), ", for a Python that is started in this folder")
        for root in dict.fromkeys([os.getcwd(), *self.environment.path]):
            if root == owner.root:
                break
            for top in {name.partition(".")[0] for name in self.modules}:
                for path in filter(
                    os.path.isfile, [f"{root}/{top}/__init__.py", f"{root}/{top}.py"]
                ):
                    yield f"{path} shadows {owner} in {owner.root}{causes.get(root, '')}"
        for other in self.owners[1:]:
            if shared := set(other.native_files).intersection(owner.native_files):
                yield f"{owner} and {other} both install {min(shared)}: keep only one of them"
