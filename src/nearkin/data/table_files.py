"""Tables as people save them: CSV, TSV, xlsx, Parquet and JSON Lines."""

import csv
import io
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from nearkin.data.table import Rows, as_text
from nearkin.errors import NearkinError, file_errors

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".jsonl")
_TOP_ROWS = 50
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_rows(path: Path) -> Rows:
    """The cells of a CSV stay text: `007` may be a name. `with_plain_numbers` prepares them as features."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise NearkinError(f"{path} is not a table. Give a file that ends in {', '.join(SUFFIXES)}.")
    reader = {".xlsx": _workbook, ".parquet": _parquet, ".jsonl": _json_lines}.get(suffix, _separated)
    try:
        with file_errors(f"read {path}"):
            return reader(path)
    except (ValueError, KeyError, csv.Error, BadZipFile) as error:
        raise NearkinError(f"{path} is damaged, or is no {suffix} file: {error}") from error


def _text(path: Path) -> str:
    from charset_normalizer import from_path

    decoded = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None:
        raise NearkinError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(decoded)


def _separated(path: Path) -> Rows:
    text = _text(path)

    def rows(text: str, delimiter: str, strict: bool) -> Iterable[list[str]]:
        return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in islice(rows(text[:100_000], delimiter, False), _TOP_ROWS) if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    delimiter = max(",;\t|", key=regularity)
    return replace(_grid(list(rows(text, delimiter, True)), path), semicolons=delimiter == ";")


def _workbook(path: Path) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise ValueError(error) from error
    tables = {name: rows for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1}
    if len(tables) > 1:
        raise NearkinError(f"{path} has tables on several sheets: {', '.join(tables)}. Save the one you mean alone.")
    return _grid(next(iter((tables or sheets).values())), path)


def _parquet(path: Path) -> Rows:
    from pyarrow.parquet import ParquetFile

    with open(path, "rb") as file:
        table = ParquetFile(file).read()
    return Rows.named(
        table.column_names, [each.to_numpy() for each in table.columns], range(1, len(table) + 1), str(path)
    )


def _json_lines(path: Path) -> Rows:
    lines = {number: line for number, line in enumerate(io.StringIO(_text(path), None), 1) if line.strip()}
    rows = []
    for number, line in lines.items():
        try:
            rows.append({**json.loads(line)})
        except (ValueError, TypeError) as error:
            raise NearkinError(f"Line {number} of {path} is not one JSON object: {error}.") from error
    names = list(dict.fromkeys(name for row in rows for name in row))
    return Rows.named(
        names,
        [np.fromiter((row.get(name) for row in rows), object) for name in names],
        list(lines),
        str(path),
    )


def _grid(lines: Sequence[Sequence[Any]], path: Path) -> Rows:
    """The header is the first line that is about as full as any. Titles above it and empty lines are passed over."""
    numbers = [number for number, line in enumerate(lines, 1) if any(map(as_text, line))]
    if not numbers:
        raise NearkinError(f"{path} is empty.")
    filled = [sum(map(bool, map(as_text, lines[number - 1]))) for number in numbers[:_TOP_ROWS]]
    fullest = max(filled)
    top = next(place for place, count in enumerate(filled) if count >= max(fullest - 1, min(fullest, 2)))
    header, numbers = list(lines[numbers[top] - 1]), numbers[top + 1 :]
    while not as_text(header[-1]):
        header.pop()
    if numbers and _TOTAL.fullmatch(next(filter(None, map(as_text, lines[numbers[-1] - 1])))):
        log.warning("Left out row %d of %s, which is a total.", numbers.pop(), path)
    body = [lines[number - 1] for number in numbers]
    for number, line in zip(numbers, body, strict=True):
        if len(line) < len(header) or any(map(as_text, line[len(header) :])):
            raise NearkinError(
                f"Row {number} of {path} has {len(line)} cells, but its header names {len(header)}. Mend or remove it."
            )
    cells = np.array([line[: len(header)] for line in body], object).reshape(len(body), len(header))
    return Rows.named(header, list(cells.T), numbers, str(path))


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}([{thousands} '\xa0\u202f]\d{{3}})+"
    return re.compile(rf"\s*[-+]?(?=.*\d)({whole})([{decimal}]\d*)?([eE][-+]?\d+)?\s*")


_POINT, _COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
_MARKS = ", '\xa0\u202f"
_GROUPED = re.compile(rf"\d[{_MARKS}]\d")


def with_plain_numbers(rows: Rows) -> Rows:
    """Columns of numbers as arrays, which are many times smaller than their text."""
    columns = dict(_without_separators(rows).columns)
    for name, column in columns.items():
        with suppress(TypeError, ValueError):
            columns[name] = column.astype(np.float64)
    return replace(rows, columns=columns)


def _without_separators(rows: Rows) -> Rows:
    """Rewrite decimal commas and thousands separators. The whole file is the evidence for what a mark means."""
    columns = [column for column in rows.columns.values() if column.dtype == object]
    texts = ("\n".join(map(str, column.tolist())) for column in columns)
    if not rows.semicolons and not any(any(map(text.__contains__, _MARKS)) and _GROUPED.search(text) for text in texts):
        return rows
    cells = {cell for column in columns for cell in column if isinstance(cell, str)}
    point, comma = ({cell for cell in cells if pattern.fullmatch(cell)} for pattern in (_POINT, _COMMA))
    if point == comma and (
        unclear := sorted(cell for cell in point if "," in cell or (rows.semicolons and "." in cell))
    ):
        raise NearkinError(
            f"In {rows.origin}, the mark in {unclear[0]!r} could be for decimals or thousands. "
            "Save the table as xlsx, or with commas between cells, decimal points and no thousands separators."
        )
    numbers, decimal = (comma, ",") if len(comma) > len(point) else (point, ".")
    plain = {cell: re.sub(rf"[^-+\deE{decimal}]", "", cell).replace(decimal, ".") for cell in numbers}
    rewrite = np.frompyfunc(lambda cell: plain.get(cell, cell) if isinstance(cell, str) else cell, 1, 1)
    return replace(
        rows,
        columns={name: rewrite(column) if column.dtype == object else column for name, column in rows.columns.items()},
    )
