"""Labelled items, and how they are split."""

import logging
import os
from pathlib import Path
from typing import Any

from nearkin.data.dataset import Dataset, Skipped, counted, identity_name, item_name, take
from nearkin.data.folders import read_folder
from nearkin.errors import NearkinError

__all__ = ["Dataset", "Skipped", "counted", "identity_name", "item_name", "read", "take"]

log = logging.getLogger(__name__)


def read(data: Any, *, depth: int | None = None) -> Dataset:
    """A folder, or a pair (items, labels). `depth` cuts a folder's identities after that many parts."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        dataset = read_folder(Path(data), depth)
    elif isinstance(data, tuple | list) and len(data) == 2:
        dataset = Dataset.of(*data)
    else:
        raise NearkinError(f"Data is a path or a pair (items, labels), not a {type(data).__name__}.")
    log.info("Read %s.", dataset)
    return dataset
