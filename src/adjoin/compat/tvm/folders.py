"""`tvm.contrib.utils.tempdir`."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


class TempDirectory:
    """It is removed when it is no longer used."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir, self.path = self._folder.name, Path(self._folder.name)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._folder.cleanup()

    __del__ = remove
