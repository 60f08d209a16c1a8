"""Seeded inputs for `paths.py`. No setting of nearkin was tuned on any of them."""

import ast
import csv
import json
import random
import sysconfig
from pathlib import Path

import numpy as np
from PIL import Image

import nearkin
from nearkin.workflows.signatures import sign, write_signatures

SIZES = {"small": 1, "usual": 20, "large": 200}
UNITS = {"drawings": 100, "rows": 1_000, "texts": 50, "photos": 1, "programs": 15}
"""How many of each there are for one of `SIZES`."""
_EACH, _COLUMNS, _SEED = 5, 24, 12


def make(root: Path, size: str) -> Path:
    """A folder with the inputs of one size, beside the models that all sizes share."""
    if not (root / "table-model").exists():
        nearkin.train(
            write_signatures(root / "fit", range(9000, 9200), _EACH, _SEED), root / "drawing-model", steps=100
        )
        (root / "spec.json").write_text(json.dumps(nearkin.load(root / "drawing-model").kind.spec()))
        nearkin.train(_rows(root / "fit.csv", 2_000, first=10**6), root / "table-model", steps=1)
    folder, count = root / size, {name: unit * SIZES[size] for name, unit in UNITS.items()}
    if not (folder / "gallery").exists():
        write_signatures(folder / "drawings", range(count["drawings"] // _EACH), _EACH, _SEED)
        sign(0, _EACH, _SEED).save(folder / "probe.png")
        _photos(folder / "photos", count["photos"])
        _library(folder, count["programs"], count["texts"])
        _rows(folder / "probe.csv", 1)
        rows = _rows(folder / "rows.csv", count["rows"])
        (folder / "commas.csv").write_bytes(rows.read_bytes().replace(b",", b";").replace(b".", b","))
        for name, model, data in (
            ("drawing-gallery", "drawing-model", folder / "drawings"),
            ("gallery", "table-model", rows),
        ):
            with nearkin.Gallery(folder / name, root / model) as gallery:
                gallery.enroll_from(data)
    return folder


def _rows(path: Path, count: int, first: int = 0) -> Path:
    """Numbers that are mixed and in unlike units, a category, and an id that becomes metadata."""
    rng, identities = np.random.default_rng([_SEED, first, count]), first + np.arange(count) // _EACH
    mixing = np.random.default_rng(_SEED).normal(size=(_COLUMNS, _COLUMNS)) * np.geomspace(1, 300, _COLUMNS)
    centres = np.random.default_rng([_SEED, first]).normal(size=(identities[-1] - first + 1, _COLUMNS))
    values = (centres[identities - first] + rng.normal(0, 0.3, (count, _COLUMNS))) @ mixing
    with open(path, "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "label", "town", *(f"x{column}" for column in range(_COLUMNS))])
        for number, (identity, own) in enumerate(zip(identities.tolist(), values.round(3).tolist(), strict=True)):
            table.writerow([number, f"part{identity}", ("Pune", "Köln", "Lund")[identity % 3], *own])
    return path


def _photos(folder: Path, count: int) -> None:
    """Of 3 megapixels, and about as hard to decode as a camera's."""
    folder.mkdir()
    rng = np.random.default_rng(_SEED)
    for number in range(count):
        coarse = Image.fromarray(rng.integers(256, size=(150, 200, 3), dtype=np.uint8))
        coarse.resize((2000, 1500), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=85)


def _library(folder: Path, programs: int, texts: int) -> None:
    """Programs of five functions each, and lines of prose, from Python's own library."""
    functions, lines, rng = [], [], random.Random(_SEED)
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef):
                functions.append(ast.unparse(node))
                lines += [line for line in (ast.get_docstring(node) or "").splitlines() if len(line.split()) > 5]
    (folder / "programs").mkdir()
    for number in range(programs):
        (folder / "programs" / f"{number}.py").write_text("\n\n".join(rng.sample(functions, 5)), "utf-8")
    with open(folder / "texts.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text"], *([line] for line in rng.choices(lines, k=texts))])
