"""Where a template's item came from."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from nearkin.data import Region


def source_of(item: Any) -> bytes:
    if isinstance(item, Region):
        return source_of(item.whole) + b"\0" + json.dumps(item.box).encode()
    return os.fsencode(os.path.abspath(item))


def item_at(source: bytes) -> Path | Region:
    path, _, box = source.partition(b"\0")
    return Region(item_at(path), tuple(json.loads(box))) if box else Path(os.fsdecode(path))


def content_of(source: bytes) -> bytes | None:
    """Of the bytes themselves: a file may be replaced by another with the same name, size and time."""
    path, _, box = source.partition(b"\0")
    try:
        if not os.path.isfile(path):  # a pipe can be read only once
            return None
        digest = hashlib.sha256(box)
        with open(path, "rb", buffering=0) as file:
            while piece := file.read(2**16):  # `file_digest` clears a large buffer for each file, however small
                digest.update(piece)
        return digest.digest()[:12]
    except OSError:
        return None
