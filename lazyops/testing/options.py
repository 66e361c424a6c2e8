"""What the command line said about recordings, and which test is running."""

from __future__ import annotations

import os
from pathlib import Path

DEFAULT_FOLDER = "recordings"


class Options:
    def __init__(self) -> None:
        self.record = False
        self.skip = False
        self.folder: str | os.PathLike[str] | None = None
        # The file of the running test, and its name there.
        self.test: tuple[Path, str] | None = None

    def folder_for(self, test_file: Path) -> Path:
        return test_file.parent / DEFAULT_FOLDER if self.folder is None else Path(self.folder)


options = Options()
