"""Tables as people save them: CSV, TSV, xlsx, Parquet and JSON Lines."""

import csv
import io
import json
import logging
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from nearkin.data.table import TEXT_COLUMNS, Rows, as_text
from nearkin.data.workbooks import read_sheet
from nearkin.errors import NearkinError, file_errors
from nearkin.files import open_text

log = logging.getLogger(__name__)
T = TypeVar("T")

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".jsonl")
_TOP_ROWS = 50
_LONGEST_CELL = 2**25
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_rows(path: Path) -> Rows:
    """The cells of a CSV stay text: `007` may be a name. `with_plain_numbers` prepares them as features."""
    (rows,) = read_row_parts(path, sys.maxsize)
    return rows


def read_row_parts(path: Path, size: int) -> Iterator[Rows]:
    """The table in parts of about `size` rows. A workbook comes whole."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        fix = (
            "Unpack it, and give the folder" if suffix == ".zip" else f"Give a folder, or one of {', '.join(SUFFIXES)}"
        )
        raise NearkinError(f"{path} is not a table. {fix}.")
    reader = {".xlsx": _workbook, ".parquet": _parquet, ".jsonl": _json_lines}.get(suffix, _separated)
    try:
        with file_errors(f"read {path}"):
            yield from reader(path, size)
    except UnicodeError as error:
        raise NearkinError(f"{path}: {error}") from error
    except csv.Error as error:
        raise NearkinError(
            f"{path} is damaged, or has a stray quote: {error}. Enclose such a cell in quotes, and double its own."
        ) from error
    except (ValueError, KeyError, RuntimeError, EOFError, BadZipFile, zlib.error) as error:
        raise NearkinError(f"{path} is damaged, or is no {suffix} file: {error}") from error


def _separated(path: Path, size: int) -> Iterator[Rows]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))

    def rows(text: Iterable[str], delimiter: str, strict: bool) -> Iterable[list[str]]:
        return csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def regularity(delimiter: str) -> tuple[int, int]:
        lines = islice(rows(io.StringIO(top, newline=""), delimiter, False), _TOP_ROWS)
        widths = Counter(len(row) for row in lines if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    with open_text(path) as file:
        top = file.read(100_000)
        file.seek(0)
        # Under a lone header such as `text`, every mark belongs to the texts.
        alone = top.partition("\n")[0].strip('"\r ').lower() in TEXT_COLUMNS
        delimiter = "\x1f" if alone else max(",;\t|", key=regularity)
        lines = rows(file, delimiter, True)
        for part in _grid(_closed(lines) if delimiter == "\t" else lines, path, size):
            yield replace(part, semicolons=delimiter == ";")


def _closed(lines: Iterable[list[str]]) -> Iterator[list[str]]:
    """Many programs write tabs without any quoting, so a text that starts with a quote would swallow rows."""
    for line in lines:
        if any("\n" in cell and "\t" in cell for cell in line):
            raise csv.Error(f"the cell that starts {max(line, key=len)[:30]!r} runs on into the next rows")
        yield line


def _workbook(path: Path, _: int) -> Iterator[Rows]:
    return _grid(read_sheet(path), path, sys.maxsize)


def _parquet(path: Path, size: int) -> Iterator[Rows]:
    from pyarrow.parquet import ParquetFile

    with open(path, "rb") as file:
        source, start = ParquetFile(file), 1
        for table in [source.read()] if source.metadata.num_rows <= size else source.iter_batches(size):
            columns = [each.to_numpy(zero_copy_only=False) for each in table.columns]
            yield Rows.named(table.column_names, columns, range(start, start := start + len(table)), str(path))


def _json_lines(path: Path, size: int) -> Iterator[Rows]:
    def parsed(number: int, line: str) -> dict[str, Any]:
        try:
            return {**json.loads(line)}
        except (ValueError, TypeError) as error:
            raise NearkinError(f"Line {number} of {path} is not one JSON object: {error}.") from error

    names: list[str] = []
    with open_text(path) as file:
        for lines in _in_parts(((number, line) for number, line in enumerate(file, 1) if line.strip()), size):
            rows = [parsed(*line) for line in lines]
            names = list(dict.fromkeys(chain(names, *rows)))
            columns = [np.fromiter((row.get(name) for row in rows), object) for name in names]
            yield Rows.named(names, columns, [number for number, _ in lines], str(path))


def _grid(cells: Iterable[Sequence[Any]], path: Path, size: int) -> Iterator[Rows]:
    """The header is the first line that is about as full as any. Titles above it and empty lines are passed over."""
    lines = ((number, line) for number, line in enumerate(cells, 1) if any(map(as_text, line)) or line == [""])
    first = list(islice(lines, _TOP_ROWS))
    filled = [sum(map(bool, map(as_text, line))) for _, line in first]
    if not any(filled):
        raise NearkinError(f"{path} is empty.")
    fullest = max(filled)
    top = next(place for place, count in enumerate(filled) if count >= max(fullest - 1, min(fullest, 2)))
    header = list(first[top][1])
    while not as_text(header[-1]):
        header.pop()
    # A lone "" is how an empty cell is written where there is one column.
    rest = (each for each in chain(first[top + 1 :], lines) if len(header) == 1 or each[1] != [""])
    for body in _in_parts(_without_total(rest, path), size):
        for number, line in body:
            if len(line) < len(header) or any(map(as_text, line[len(header) :])):
                raise NearkinError(
                    f"Row {number} of {path} has {len(line)} cells, but its header names {len(header)}. "
                    "Mend or remove it."
                )
        table = np.array([line[: len(header)] for _, line in body], object).reshape(len(body), len(header))
        yield Rows.named(header, list(table.T), [number for number, _ in body], str(path))


def _without_total(lines: Iterable[tuple[int, Any]], path: Path) -> Iterator[tuple[int, Any]]:
    for line, following in pairwise(chain(lines, [None])):
        assert line is not None
        if following is None and _TOTAL.fullmatch(next(filter(None, map(as_text, line[1])), "")):
            log.warning("Left out row %d of %s, which is a total.", line[0], path)
        else:
            yield line


def _in_parts(lines: Iterator[T], size: int) -> Iterator[list[T]]:
    """The first part may be empty, so that a table without rows is noticed."""
    yield list(islice(lines, size))
    yield from iter(lambda: list(islice(lines, size)), [])


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}([{thousands} '\xa0\u202f]\d{{3}})+"
    return re.compile(rf"\s*[-+]?(?=.*\d)({whole})([{decimal}]\d*)?([eE][-+]?\d+)?\s*")


_POINT, _COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
_MARKS = ", '\xa0\u202f"
_GROUPED = re.compile(rf"\d[{_MARKS}]\d")


def with_plain_numbers(rows: Rows) -> Rows:
    """Columns of numbers as arrays, which are many times smaller than their text."""
    columns = dict(without_separators(rows).columns)
    for name, column in columns.items():
        with suppress(TypeError, ValueError):
            columns[name] = column.astype(np.float64)
    return replace(rows, columns=columns)


def without_separators(rows: Rows) -> Rows:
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
