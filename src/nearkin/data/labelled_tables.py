"""A table as labelled items: a label column, and a column of paths, a column of texts or features."""

import logging
import os
import re
from dataclasses import replace
from operator import eq
from pathlib import Path, PureWindowsPath

import numpy as np

from nearkin.data.dataset import Dataset, counted
from nearkin.data.folders import LOOKS_FORGED, holds_forgeries
from nearkin.data.numbers import with_plain_numbers
from nearkin.data.table import TEXT_COLUMNS, Rows, as_text, column_key, some_names
from nearkin.errors import NearkinError
from nearkin.neighbors import Array
from nearkin.warning import warn

log = logging.getLogger(__name__)

# The first tier that has any column decides.
_LABELS = (
    ("label", "identity"),
    ("class", "target"),
    ("category", "species", "person", "writer", "intent"),
)
# Beside files, these name an identity as likely as a class does. Beside features they are only ids.
_NAMES = ("name", "sku", "product id", "customer", "customer id")
_PATHS = ("path", "file", "filename", "file name", "file path", "filepath", "image", "image path", "photo")
_PERHAPS_PATHS = re.compile("path|file|image|img|photo|picture|scan|selfie")
_GENUINE = re.compile(r"(is.?)?(genuine|authentic|fake)", re.IGNORECASE)
_DRIVE = re.compile(r"\s*([A-Za-z]:[/\\]|\\\\)")
_FEW_VALUES = 5
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\d_]+")
_FILE_NAME = re.compile(r".*\.(png|jpe?g|hei[cf]|avif|webp|tiff?|bmp|gif|p[gp]m|txt|md)", re.IGNORECASE)


def from_rows(rows: Rows, folder: Path, label: str | None, item: str | None, *, labelled: bool = True) -> Dataset:
    """Paths are relative to `folder`. Unless it must be `labelled`, a table without labels gets its row numbers."""
    label = rows.find([label])[0] if label else _label_column(rows, folder, required=labelled)
    labels = np.array([as_text(cell) for cell in (rows.columns[label] if label else rows.numbers).tolist()], object)
    if label and labelled:  # otherwise it was only a guess, and may be a feature
        log.info("The identities are in the column %r.", label)
        rows = rows.without_label(label)
    elif len(rows.columns) > 1:
        rows = replace(rows, label=label)
    if rows.origin and not item and len(rows.columns) == 1 and not label and _words(np.array([*rows.columns])) > 2:
        raise NearkinError(f"The first line of {rows.origin} looks like a text, not a header. Put `text` above it.")
    if not rows.columns:
        raise NearkinError(
            f"{rows.origin or 'The table'} has no column beside its labels. Add paths, texts or features."
        )
    if not labelled:
        labels = np.where(labels == "", rows.numbers.astype(str), labels)
    if (gaps := labels == "").all():
        raise NearkinError(f"The column {label!r} is empty. Fill in the identities, or name another with --label.")
    if gaps.any():
        warn(
            "Left out %s without a label, such as %s.",
            counted(gaps.sum(), "row"),
            rows.describe(int(gaps.argmax())),
        )
        rows, labels = rows[np.flatnonzero(~gaps)], labels[~gaps]
    named = rows.find([item])[0] if item else None
    item = named or _path_column(rows, folder)
    if item is None or (named and not are_paths(rows.columns[named], folder)):
        if text := named or _text_column(rows):
            log.log(logging.INFO if labelled else logging.DEBUG, "The texts are in the column %r.", text)
            return replace(Dataset.of(replace(rows, text=text), labels), cells=rows)
        return replace(Dataset.of(with_plain_numbers(rows) if rows.origin else rows, labels), cells=rows)
    paths = _paths_in(rows, item)
    listed = replace(Dataset.of([folder / path for path in paths], labels), cells=rows.without([item]))
    if not labelled:
        return listed
    forged = np.array([holds_forgeries(folder, path.parent.parts, [path.name]) for path in paths])
    _check_no_other_forgeries(rows[np.flatnonzero(~forged)], item, labels, flagged=bool(forged.any()))
    return listed.without(forged)


def _check_no_other_forgeries(rows: Rows, item: str, labels: Array, *, flagged: bool) -> None:
    """A column that marks forgeries is not read, so it must not be ignored either, unless the paths say the same."""
    if not len(rows):
        raise NearkinError(f"All items of {rows.origin or 'the table'} are forgeries. List genuine ones too.")
    others = {name: set(map(as_text, column.tolist())) for name, column in rows.columns.items() if name != item}
    names = [name for name, cells in others.items() if len(cells) > flagged]
    cells = [cell for each in others.values() if len(each) <= _FEW_VALUES for cell in each]
    suspects = [name for name in names if _GENUINE.fullmatch(name) and len(others[name]) > 1]
    if suspect := next(filter(LOOKS_FORGED.search, [*names, *cells, *set(labels)]), next(iter(suspects), None)):
        raise NearkinError(
            f"{suspect!r} in {rows.origin or 'the table'} suggests forgeries, which must never count as genuine. "
            "List genuine items only, keep forgeries in IDENTITY/forged/, or rename it."
        )


def without_labels(rows: Rows, labels: Array) -> Rows:
    """For labels that come apart from their table. Left among the features, they would score perfectly."""
    named = (name for name in rows.columns if any(column_key(name) in tier for tier in _LABELS))
    return rows.without([name for name in named if all(map(eq, map(as_text, rows.columns[name]), labels))])


def text_rows(rows: Rows) -> Rows:
    """The rows, with only the column that holds the texts."""
    worded = [name for name, column in rows.columns.items() if name != rows.label and _words(column) >= 2]
    text = rows.text or _text_column(rows) or (worded[0] if len(worded) == 1 else None)
    if text is None:
        raise NearkinError(
            f"Which column of {rows.origin or 'the table'} holds the texts? "
            f"Name it with --item: {some_names(rows.columns)}."
        )
    return replace(rows, columns={text: rows.columns[text]}, text=text)


def are_paths(cells: Array, folder: Path) -> bool:
    """Whether most cells lead to files, or at least end as the names of files do."""
    some = [as_text(cell) for cell in cells[:20].tolist()]
    files = [cell for cell in some if _FILE_NAME.fullmatch(cell) or os.path.isfile(folder / as_path(cell))]
    return 2 * len(files) > len(some)


def _text_column(rows: Rows) -> str | None:
    """`text`; or phrases that stand alone, or under a name that says so and beside no numbers to learn from."""
    found = [name for name in rows.columns if column_key(name) == "text" and _words(rows.columns[name])]
    if not found and sum(_words(column) == 0 for column in rows.columns.values()) <= 1:  # one may be an id
        named = (name for name in rows.columns if column_key(name) in TEXT_COLUMNS or len(rows.columns) == 1)
        found = [name for name in named if _words(rows.columns[name]) >= 2]
    return found[0] if len(found) == 1 else None


def _words(column: Array) -> float:
    """How many words a usual cell has. In scripts that set no spaces, each character counts."""
    some = column[:: 1 + len(column) // 100].tolist()
    return float(np.median([len(_WORD.findall(as_text(cell))) for cell in some]))


def _label_column(rows: Rows, folder: Path, *, required: bool) -> str | None:
    tiers = ([name for name in rows.columns if column_key(name) in tier] for tier in _LABELS)
    found = next(filter(None, tiers), [])
    names = [name for name in rows.columns if column_key(name) in _NAMES]
    is_settled = found and (column_key(found[0]) in _LABELS[0] or not required)
    if names and not is_settled and _path_columns(rows, folder):
        found += names
    if len(found) != 1 and required:
        raise NearkinError(
            f"Which column of {rows.origin or 'the table'} holds the identities? "
            f"Name it with --label: {some_names(found or rows.columns)}. "
            "A table of judgements has the columns a, b, same; or a, b alone; or anchor, positive, negative."
        )
    return found[0] if len(found) == 1 else None


def _path_column(rows: Rows, folder: Path) -> str | None:
    found = _path_columns(rows, folder)
    if len(found) > 1:
        raise NearkinError(f"Which column holds the items? Name it with --item: {', '.join(map(repr, found))}.")
    return found[0] if found else None


def _path_columns(rows: Rows, folder: Path) -> list[str]:
    """Beside features, a column of file names that lead nowhere is only an id."""

    def leads_to_a_file(cell: object) -> bool:
        is_elsewhere = _DRIVE.match(str(cell)) and _FILE_NAME.fullmatch(str(cell))
        return bool(is_elsewhere) or os.path.isfile(folder / as_path(cell))

    keys = {name: column_key(name) for name in rows.columns}
    named = [name for name, key in keys.items() if key in _PATHS]
    if not named and set(keys.values()).isdisjoint(TEXT_COLUMNS):
        named = [name for name, key in keys.items() if _PERHAPS_PATHS.search(key)]
    return [name for name in named if len(keys) == 1 or any(map(leads_to_a_file, rows.columns[name][:20]))]


def _paths_in(rows: Rows, column: str) -> list[Path]:
    """An empty cell gets a path that says so, since it is listed under that name when it cannot be read."""
    cells = rows.columns[column].tolist()
    if os.name != "nt" and (foreign := next((cell for cell in cells if _DRIVE.match(str(cell))), None)):
        raise NearkinError(
            f"{rows.origin or 'The table'} lists {foreign}, which lies on a Windows machine. "
            "Copy the files here, and write their paths relative to the table."
        )
    return [
        as_path(cell if as_text(cell) else f"(no path in row {row})")
        for cell, row in zip(cells, rows.numbers, strict=True)
    ]


def as_path(cell: object) -> Path:
    return Path(PureWindowsPath(str(cell).strip()).as_posix())
