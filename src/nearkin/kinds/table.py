"""Rows of numbers and categories."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from nearkin.data.numbers import with_plain_numbers
from nearkin.data.table import Rows, as_text
from nearkin.data.table_files import read_rows
from nearkin.errors import NearkinError
from nearkin.kinds.base import Kind
from nearkin.kinds.columns import as_categories, as_numbers, fit_column
from nearkin.neighbors import Array

log = logging.getLogger(__name__)

_LARGEST = 1e15


@dataclass
class Table(Kind):
    """Each column is {"name", "centre", "scale"} for numbers, or {"name", "categories"}.

    A number becomes (value − centre) / scale, and a gap the centre. A category becomes one input for
    each known value, all of them zero for a value that training did not meet.
    """

    name: ClassVar[str] = "table"
    repeats_by_chance: ClassVar[bool] = True
    unit_length: ClassVar[bool] = False
    columns: list[dict[str, Any]]

    def __post_init__(self) -> None:
        shapes = ({"name", "centre", "scale"}, {"name", "categories"})
        if not self.columns or any(set(each) not in shapes or each.get("scale") == 0 for each in self.columns):
            raise ValueError("each column needs a name, and either a centre and a scale or categories")

    @classmethod
    def fitted(cls, items: Any, codes: Array) -> Self:
        """From training rows and their identities. It says which columns it leaves out."""
        columns, left_out = [], []
        for name, cells in _rows(items).columns.items():
            column = fit_column(name, cells, codes)
            if isinstance(column, str):
                left_out.append(f"{name} ({column})")
            else:
                columns.append(column)
        if not columns:
            raise NearkinError(f"No column can serve as a feature: {', '.join(left_out[:30])}.")
        if left_out:
            log.info("Not used as features: %s.", ", ".join(left_out))
        return cls(columns)

    @property
    def widths(self) -> list[int]:
        return [len(column.get("categories", [0])) for column in self.columns]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(self.widths),)

    def collect(self, items: Any) -> Rows:
        names = [column["name"] for column in self.columns]
        files = isinstance(items, list | tuple) and items and isinstance(items[0], os.PathLike | str)
        parts = [_rows(each) for each in (items if files else [items])]
        if isinstance(items, np.ndarray) and not all(map(str.isdigit, names)):
            raise NearkinError("This model matches columns by name, so give a dict or a DataFrame, not an array.")
        found = [[part.columns[name] for name in part.find(names)] for part in parts]
        columns = dict(zip(names, map(np.concatenate, zip(*found, strict=True)), strict=True))
        origin = parts[0].origin if len(parts) == 1 else ""
        return Rows(columns, parts[0].numbers if len(parts) == 1 else np.arange(sum(map(len, parts))), origin)

    def convert(self, items: Rows) -> tuple[Array, dict[int, str]]:
        cells, starts = list(items.columns.values()), np.cumsum([0, *self.widths])
        numeric = [place for place, column in enumerate(self.columns) if "scale" in column]
        centres, scales = ([self.columns[place][key] for place in numeric] for key in ("centre", "scale"))
        try:  # all at once, or a single row would pay NumPy's overhead for each column
            values = np.array([cells[place] for place in numeric], np.float64)
        except (TypeError, ValueError):
            values = np.array([as_numbers(cells[place]) for place in numeric])
        values = (values.reshape(len(numeric), len(items)).T - centres) / scales
        inputs, empty = np.zeros((len(items), starts[-1]), np.float32), np.isnan(values).all(axis=1)
        inputs[:, starts[numeric]] = np.nan_to_num(values.clip(-_LARGEST, _LARGEST))
        for place, column in enumerate(self.columns):
            if "categories" in column:
                found = np.array(as_categories(cells[place]), object)
                inputs[:, starts[place] : starts[place + 1]] = found[:, None] == np.array(column["categories"], object)
                empty &= found == ""
        problems = dict.fromkeys(np.flatnonzero(empty).tolist(), "all its features are empty.")
        for row, place in np.argwhere(np.abs(values) > _LARGEST).tolist():
            name, cell = self.columns[numeric[place]]["name"], as_text(cells[numeric[place]][row])
            problems[row] = f"{name} holds {cell!r}, which is no usable number. Mend the cell."
        return np.delete(inputs, list(problems), axis=0), problems


def _rows(items: Any) -> Rows:
    rows = read_rows(Path(items)) if isinstance(items, str | os.PathLike) else Rows.of(items)
    is_unread = rows.origin and (rows.text or rows is not items)
    return with_plain_numbers(rows) if is_unread else rows
