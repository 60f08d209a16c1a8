"""Spare columns of a table as metadata."""

import re
from contextlib import suppress
from typing import Any

from nearkin.data.numbers import without_separators
from nearkin.data.table import Rows, as_text
from nearkin.errors import NearkinError
from nearkin.neighbors import Array

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+(?:[eE][-+][0-9]{1,2})?)?")


def number_in(text: str) -> int | float | None:
    """The number that a text is, if it is plainly one. Codes such as 007, 1e5 and a card's 16 digits are not."""
    found = _NUMBER.fullmatch(text)
    return found and (float if found[2] else int)(text)


def records(rows: Rows) -> list[dict[str, Any]]:
    """Each row's filled cells. A column holds numbers if all of its cells do, and otherwise the text as written."""
    plain = rows
    with suppress(NearkinError):  # where a mark may be for decimals or for thousands, the cells stay text
        plain = without_separators(rows) if rows.origin else rows
    columns = [_values(column, plain.columns[name]) for name, column in rows.columns.items()]
    return [
        {name: value for name, value in zip(rows.columns, row, strict=True) if value != ""}
        for row in zip(*columns, strict=True)
    ]


def _values(written: Array, plain: Array) -> list[Any]:
    numbers = [number_in(text) if text else "" for text in map(as_text, plain.tolist())]
    if None not in numbers:
        return numbers
    return [cell if isinstance(cell, bool | list) else as_text(cell) for cell in written.tolist()]
