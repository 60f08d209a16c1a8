"""Rows of numbers and categories."""

import logging
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from nearkin.data.table import Rows, as_text
from nearkin.data.table_files import read_rows, with_plain_numbers
from nearkin.errors import NearkinError
from nearkin.kinds.base import Kind
from nearkin.neighbors import Array

log = logging.getLogger(__name__)

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "–", "—"}
_MOST_CATEGORIES = 64
_ID_NAME = re.compile(
    r"(.*\b)?(id|uuid|guid)|id\b.*|(row|line)( ?(id|no|num|number))?|(row )?(index|idx)|index level \d+|unnamed \d+"
)
_ACCOUNTING = re.compile(r"^\(([\d.]+)\)$|^([\d.]+)-$")
_QUANTITY = re.compile(r"-?[$€£¥]? ?-?[\d.,]*\d( ?[$€£¥%]| [^\W\d]{1,4})?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}")
_SERIAL_NAME = re.compile(r".*(\b(no|nr|num|number|key|code|ref|serial|account|index)|id)")


@dataclass
class Table(Kind):
    """Each column is {"name", "centre", "scale"} for numbers, or {"name", "categories"}.

    A number becomes (value − centre) / scale, and a gap the centre. A category becomes one input for
    each known value, all of them zero for a value that training did not meet.
    """

    name: ClassVar[str] = "table"
    repeats_by_chance: ClassVar[bool] = True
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
            column = "another name for the identity" if _names_identities(cells, codes) else _fit_column(name, cells)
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
        blocks, problems, empty = [], {}, np.ones(len(items), bool)
        for column, cells in zip(self.columns, items.columns.values(), strict=True):
            if "categories" in column:
                values = np.array(_categories(cells), object)
                blocks.append(values[:, None] == np.array(column["categories"], object))
                empty &= values == ""
            else:
                values, wrong = _numbers(cells)
                scaled = np.nan_to_num((values - column["centre"]) / column["scale"])
                for row in np.flatnonzero(wrong | (np.abs(scaled) > 1e15)).tolist():
                    problems[row] = (
                        f"{column['name']} holds {as_text(cells[row])!r}, which is no usable number. Mend the cell."
                    )
                blocks.append(scaled.clip(-1e15, 1e15)[:, None])
                empty &= np.isnan(values)
        problems = dict.fromkeys(np.flatnonzero(empty).tolist(), "all its features are empty.") | problems
        return np.delete(np.hstack(blocks, dtype=np.float32), list(problems), axis=0), problems


def _rows(items: Any) -> Rows:
    return with_plain_numbers(read_rows(Path(items))) if isinstance(items, str | os.PathLike) else Rows.of(items)


def _numbers(cells: Array) -> tuple[Array, Array]:
    """The values, with NaN for a gap; and which cells are neither a number nor a gap."""
    try:
        values = cells.astype(np.float64)
    except (TypeError, ValueError):
        texts = _categories(cells)
        known = {text: _number(text) for text in set(texts)}
        values = np.array([known[text] for text in texts])
    wrong = np.isinf(values)
    return np.where(wrong, np.nan, values), wrong


def _number(text: str) -> float:
    """Infinity for what is no number."""
    text = unicodedata.normalize("NFKC", {"": "nan", "true": "1", "false": "0"}.get(text, text)).replace("−", "-")
    try:
        return float(_ACCOUNTING.sub(r"-\1\2", text))
    except ValueError:
        return np.inf


def _categories(cells: Array) -> list[str]:
    texts = (as_text(cell).casefold() for cell in cells)
    return ["" if text in _GAPS else text for text in texts]


def _fit_column(name: str, cells: Array) -> dict[str, Any] | str:
    """How to prepare a column, or why it is no feature."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    values, wrong = _numbers(cells)
    values = values[~np.isnan(values)]
    if name == "#" or _ID_NAME.fullmatch(words):
        return "an id"
    if wrong.sum() > 0.1 * len(values):
        counts = Counter(_categories(cells))
        gaps = counts.pop("", 0)
        if all(map(_DATE.match, counts)):
            return "dates"
        if 2 * len(counts) > counts.total() > 0 and len(counts) > 4:
            if 2 * sum(count for text, count in counts.items() if _QUANTITY.fullmatch(text)) > counts.total():
                raise NearkinError(
                    f"The column {name!r} mixes numbers with text, such as {as_text(cells[wrong.argmax()])!r}. "
                    "Leave bare numbers in it, or remove it."
                )
            return "an id or free text"
        common = [value for value, count in (counts + Counter({"": gaps})).most_common(_MOST_CATEGORIES) if count > 1]
        varies = len(counts) + bool(gaps) > 1 and common
        return {"name": name, "categories": sorted(common)} if varies else "constant"
    if not len(values) or values.min() == values.max():
        return "constant"
    if _counts_rows(values, words):
        return "an id or a row number"
    return {"name": name, "centre": float(np.median(values)), "scale": float(values.std())}


def _names_identities(cells: Array, codes: Array) -> bool:
    """Text or whole numbers, one for each identity. Such a column would score perfectly and teach nothing."""
    own = cells[np.unique(codes, return_index=True)[1]]
    if len(own) < 10 or len(set(_categories(own))) < len(own) or (_numbers(own)[0] % 1 > 0).any():
        return False
    return _categories(own[codes]) == _categories(cells)


def _counts_rows(values: Array, words: str) -> bool:
    """Whole numbers that never repeat: in order, or too close together for chance, or long, or so named."""
    if len(values) < 8 or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    steps, repeats_by_chance = np.diff(values), len(values) ** 2 / (2 * np.ptp(values))
    ordered = (steps > 0).all() or (steps < 0).all()
    return bool(ordered or repeats_by_chance > 4 or values.min() >= 1e7 or _SERIAL_NAME.fullmatch(words))
