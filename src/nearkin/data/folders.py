"""A folder of files as labelled items."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nearkin.data.dataset import Dataset, identity_name
from nearkin.errors import NearkinError, file_errors

log = logging.getLogger(__name__)

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
LOOKS_FORGED = re.compile(r"forged|forger(y|ies)|(?<![a-z])forgs?(?![^\W\d_])", re.IGNORECASE)
_FORGED_FOLDER = re.compile(r"(.*[\W_])?forg(s|ed|ery|eries)?", re.IGNORECASE)


def read_folder(root: Path, depth: int | None = None) -> Dataset:
    """Each file's identity is its folder's relative path, or its own stem where there are no subfolders."""
    if depth is not None and depth < 1:
        raise NearkinError(f"depth counts parts of a path, so it must be 1 or more; got {depth}.")
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise NearkinError(f"{root} {problem}. Give a table, or a folder with one subfolder for each identity.")
    with file_errors(f"read {root}"):
        folders = [(parts, files) for parts, files in _walk(root, (), set()) if files]
    nested = any(parts for parts, _ in folders)

    items: list[Path] = []
    labels: list[str] = []
    forgeries: list[tuple[Path, str]] = []
    for parts, files in folders:
        if nested and not parts:
            log.warning("Left out %d files beside the identity folders, such as %s.", len(files), files[0].path)
        elif holds_forgeries(root, parts, [file.name for file in files]):
            writer = parts[: [part.lower() for part in parts].index("forged", 1)]
            forgeries += [(Path(file.path), identity_name("/".join(writer[:depth]))) for file in files]
        else:
            items += [Path(file.path) for file in files]
            if nested:
                labels += [identity_name("/".join(parts[:depth]))] * len(files)
            else:
                labels += [identity_name(Path(file.name).stem) for file in files]
    if not items:
        raise NearkinError(f"{root} holds no items. Put each identity's files into a subfolder of it.")
    groups = [label.rpartition("/")[0] for label in labels]
    genuine = Dataset(items, np.array(labels, object), np.array(groups, object))
    return genuine.with_forgeries(Dataset.of(*zip(*forgeries, strict=True)) if forgeries else None)


def files_below(root: Path) -> list[Path]:
    with file_errors(f"read {root}"):
        return [Path(file) for _, files in _walk(root, (), set()) for file in files]


def _walk(
    folder: Path, parts: tuple[str, ...], above: set[Path]
) -> Iterator[tuple[tuple[str, ...], list[os.DirEntry[str]]]]:
    real = folder.resolve()
    if real in above:  # a link back to a folder that contains it
        return
    entries = sorted(
        (each for each in os.scandir(folder) if not is_clutter(each.name)),
        key=lambda entry: entry.name,
    )
    subfolders = {entry.name for entry in entries if os.path.isdir(entry)}
    yield parts, [entry for entry in entries if entry.name not in subfolders]
    for name in sorted(subfolders):
        yield from _walk(folder / name, (*parts, name), above | {real})


def is_clutter(name: str) -> bool:
    """Hidden files, and what operating systems leave in folders."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def lies_among_forgeries(path: str | os.PathLike[str]) -> bool:
    """For a path that comes alone, where only its own folder is sure to speak of the item."""
    return bool(_FORGED_FOLDER.fullmatch(os.path.basename(os.path.dirname(path))))


def holds_forgeries(root: Path, parts: tuple[str, ...], files: list[str]) -> bool:
    """Whether this is, or lies in, an identity's `forged` folder. Other spellings of that stop the run."""
    if "forged" in (part.lower() for part in parts[1:]):
        return True
    suspects = [root.joinpath(*parts[: i + 1]) for i, part in enumerate(parts) if LOOKS_FORGED.search(part)]
    suspects += [root.joinpath(*parts, file) for file in files if LOOKS_FORGED.search(file)]
    if suspects:
        raise NearkinError(
            f"{suspects[0]} looks like forgeries, which must never count as genuine. "
            "They belong in DATA/IDENTITY/forged/. Move it there, give the folder above, or rename it."
        )
    return False
