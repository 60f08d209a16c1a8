"""The cells of an xlsx file."""

import re
from functools import reduce
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from nearkin.errors import NearkinError
from nearkin.files import check_unpacking

_MOST_CELLS, _MOST_UNPACKED = 30_000_000, 2**30
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')


def read_sheet(path: Path) -> list[list[Any]]:
    """The one visible sheet that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    _check_size(path)
    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {
            each.name: book.get_sheet_by_name(each.name, load_merged_cells=False).to_python(skip_empty_area=False)
            for each in book.sheets_metadata
            if each.visible == SheetVisibleEnum.Visible
        }
    except CalamineError as error:
        raise ValueError(error) from error
    tables = {name: rows for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1}
    if len(tables) > 1:
        raise NearkinError(f"{path} has tables on several sheets: {', '.join(tables)}. Save the one you mean alone.")
    return next(iter((tables or sheets).values()), [])


def _check_size(path: Path) -> None:
    """calamine makes room for the whole rectangle around a sheet's cells, and ends the process where it cannot."""
    with ZipFile(path) as archive:
        try:
            check_unpacking(archive.infolist(), _MOST_UNPACKED)
        except ValueError as error:
            raise NearkinError(f"{path}: {error}. Save the table as CSV or Parquet.") from error
        for member in archive.infolist():
            last_column, rows = b"", 0
            with archive.open(member) as file:
                while stretch := file.read(2**24):
                    if cells := _FILLED_CELL.findall(stretch):
                        last_column = max(last_column, *{column.rjust(3) for column, _ in cells})
                        rows = max(rows, int(cells[-1][1]))
            columns = reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, last_column.strip(), 0)
            if columns * rows > _MOST_CELLS:
                raise NearkinError(
                    f"A sheet of {path} reaches to column {last_column.strip().decode()} and row {rows:,}: over "
                    f"{_MOST_CELLS:,} cells. Delete any stray cell out there, or save the table as CSV or Parquet."
                )
