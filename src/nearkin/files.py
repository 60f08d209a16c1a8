"""Writing a file so that a reader, or a crash, never meets half of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nearkin.errors import file_errors


def beside(folder: Path, suffix: str) -> Path:
    """FOLDER.suffix, next to the folder."""
    folder = Path(os.path.abspath(folder))
    return folder.with_name(f"{folder.name}.{suffix}")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete."""
    with file_errors(f"write {path}"):
        fresh = path.parent / f".{path.name}.{uuid.uuid4().hex[:8]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(fresh, "wb") as file:
                yield file
            fresh.replace(path)
        finally:
            fresh.unlink(missing_ok=True)
