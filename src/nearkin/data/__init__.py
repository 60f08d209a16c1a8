"""Labelled items, and how they are split."""

import logging
import os
from pathlib import Path
from typing import Any

from nearkin.data.dataset import Dataset, Skipped, counted, describe, identity_name, item_name, take
from nearkin.data.folders import read_folder
from nearkin.data.labelled_tables import from_rows
from nearkin.data.table import Rows, is_frame
from nearkin.data.table_files import read_rows
from nearkin.errors import NearkinError

__all__ = ["Dataset", "Rows", "Skipped", "counted", "describe", "identity_name", "item_name", "read", "take"]

log = logging.getLogger(__name__)


def read(
    data: Any,
    *,
    depth: int | None = None,
    label: str | None = None,
    item: str | None = None,
    labelled: bool = True,
) -> Dataset:
    """A folder, a table file, a DataFrame, or a pair (items, labels).

    `depth` cuts a folder's identities after that many parts. `label` and `item` name a table's columns
    of identities and of paths. Unless it must be `labelled`, a table may lack the first.
    """
    if isinstance(data, Dataset):
        return data
    if is_frame(data):
        dataset = from_rows(Rows.of(data), Path(), label, item, labelled=labelled)
    elif isinstance(data, str | os.PathLike) and os.path.isfile(data):
        dataset = from_rows(read_rows(Path(data)), Path(data).parent, label, item, labelled=labelled)
    elif isinstance(data, str | os.PathLike):
        dataset = read_folder(Path(data), depth)
    elif isinstance(data, tuple | list) and len(data) == 2:
        dataset = Dataset.of(*data)
    else:
        raise NearkinError(f"Data is a path, a DataFrame or a pair (items, labels), not a {type(data).__name__}.")
    log.info("Read %s.", dataset)
    return dataset
