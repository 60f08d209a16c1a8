"""Columns of an enrolled table that must not pass silently into the metadata: expiries, and other identities."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data import Dataset, Rows, Skipped
from nearkin.data.labelled_tables import find_label_column
from nearkin.data.table import as_text, column_key, is_frame, is_row, some_names
from nearkin.data.table_files import read_rows
from nearkin.errors import NearkinError
from nearkin.gallery.expiry import ExpiredError, moment
from nearkin.kinds.base import tell_skipped

_EXPIRY = re.compile(
    r"(.* )?(expir(e|es|ed|y|ation)|valid (until|till|through|to)|(delete|erase) (after|at|on)|ttl)( .*)?"
)


def table_of(dataset: Dataset) -> Rows | None:
    """Return the table that the data came from, if it came from one."""
    table = dataset.items if dataset.cells is None else dataset.cells
    return table if isinstance(table, Rows) else None


def expiry_like(names: Collection[str]) -> list[str]:
    """Return the columns that are named as an expiry is, such as `expires`, `ExpiryDate` or `valid_until`."""
    return [name for name in names if _EXPIRY.fullmatch(column_key(re.sub(r"(?<=[a-z])(?=[A-Z])|-", " ", name)))]


def check_no_hidden_expiry(spare: Rows, meta_columns: Collection[str]) -> None:
    """Refuse a column that looks like an expiry, unless the user has said that it is metadata."""
    meant = set(map(column_key, meta_columns))
    if unclear := [name for name in expiry_like(spare.columns) if column_key(name) not in meant]:
        raise NearkinError(
            f"Is the column {unclear[0]!r} the time at which to erase each row, or metadata such as a best-before "
            f"date? Name it with --expires-column for the first, or with --meta-column for the second."
        )


def read_expiries(
    dataset: Dataset, metadata: Any, column: str, default: float | None
) -> tuple[Dataset, Any, list[float | None]]:
    """Return the data and its metadata without this column and the rows that have expired, and each row's expiry."""
    if (table := table_of(dataset)) is None:
        raise NearkinError("--expires-column names a column of a table, and this data is no table.")
    (name,) = table.find([column])
    expiries: dict[int, float | None] = {}
    expired = []
    for row, cell in enumerate(table.columns[name].tolist()):
        try:
            expiries[row] = moment(as_text(cell) or None) or default
        except ExpiredError:
            expired.append(Skipped(table.describe(row), f"it expired at {as_text(cell)}."))
        except NearkinError as error:
            raise NearkinError(f"{table.describe(row)}, column {name!r}: {error}") from error
    if not expiries:
        raise NearkinError(f"Every time in the column {name!r} lies in the past, so no row is left to enrol.")
    tell_skipped(expired)
    kept = replace(dataset, cells=table.without([name])).take(np.array([*expiries]))
    if isinstance(metadata, Sequence) and len(metadata) == len(dataset):
        metadata = [metadata[row] for row in expiries]
    return replace(kept, left_out=(*dataset.left_out, *expired)), metadata, [*expiries.values()]


def check_one_identity(identity: str, items: Any, collected: Any) -> None:
    """Refuse rows that are all given as one identity's, where a column of theirs says otherwise."""
    if not isinstance(collected, Rows) or len(collected) < 2:
        return
    values: dict[str, set[str]] = {}
    label_columns = set()
    for table in _tables(items):
        spare = table.without(collected.columns)
        label_columns.add(find_label_column(spare, Path(), required=False))
        for name, cells in spare.columns.items():
            values.setdefault(name, set()).update(filter(None, map(as_text, cells.tolist())))
    for name, found in values.items():
        # A number may stand in any column by chance, but a name does not.
        if len(found) > 1 and (name in label_columns or (identity in found and not identity.isdigit())):
            raise NearkinError(
                f"These rows are of several identities: their column {name!r} holds {some_names(sorted(found)[:5])}. "
                f"Enrol each under its own with --from, or give --force if all are {identity!r}."
            )


def _tables(items: Any) -> list[Rows]:
    """The items with all their columns, of which the model's kind keeps only those that it reads."""
    if isinstance(items, Rows) or is_frame(items):
        return [Rows.of(items)]
    listed = items if isinstance(items, list | tuple) else [items]
    if all(isinstance(each, str | os.PathLike) for each in listed):
        return [read_rows(Path(each)) for each in listed]
    return [Rows.of(listed)] if all(map(is_row, listed)) else []
