"""Reading text, and writing a file so that a reader, or a crash, never meets half of it."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from nearkin.errors import file_errors


def beside(folder: Path, suffix: str) -> Path:
    """FOLDER.suffix, next to the folder."""
    folder = Path(os.path.abspath(folder))
    return folder.with_name(f"{folder.name}.{suffix}")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with open(path, "rb") as file, decoded(file) as text:
        yield text


@contextmanager
def decoded(file: BinaryIO) -> Iterator[TextIO]:
    """Its encoding is judged on the first stretch of lines that is not ASCII, so a file of any size will do."""
    from charset_normalizer import from_bytes

    problem = UnicodeError("it is not plain text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    stretches = iter(lambda: file.read(2**20) + file.readline(), b"")
    sample = next((each for each in stretches if not each.isascii() or b"\0" in each), b"")
    file.seek(0)
    if len(sample) % 2:  # in UTF-16, half of a line's end
        sample = sample.removesuffix(b"\n")
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    # Its ranking can put Windows-1252 above valid UTF-8, which is never an accident.
    found = min(matches, key=lambda each: each.encoding != "utf_8" or b"\0" in sample, default=None)
    if found is None or "\0" in str(found) or sample.startswith(b"%PDF"):
        raise problem
    try:
        with io.TextIOWrapper(file, found.encoding.replace("utf_8", "utf_8_sig"), newline="") as text:
            yield text
    except UnicodeDecodeError as error:
        raise problem from error


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut. Windows cannot open a folder, and does so by itself."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
