"""From items to templates, and from those to the changes that a store needs."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nearkin.data import Dataset, Rows, Skipped, item_name
from nearkin.data.folders import lies_among_forgeries
from nearkin.data.records import records
from nearkin.errors import NearkinError
from nearkin.gallery.identifying import Match
from nearkin.gallery.sources import content_of, source_of
from nearkin.gallery.store import Template
from nearkin.kinds.base import report_skipped
from nearkin.model import Model
from nearkin.model.bulk import Workers, encode_in_bulk, unpack
from nearkin.warning import warn

Metadata = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None
Mode = Literal["add", "replace", "sync"]


class _File(NamedTuple):
    name: str | None = None
    source: bytes | None = None
    content: bytes | None = None


_NO_FILE = _File()


class Batch(NamedTuple):
    templates: list[Template]
    skipped: list[Skipped]
    unusable: set[tuple[str, str | None]]
    """The identity and name of each skipped file."""
    has_metadata: bool = False
    """Whether the metadata was given, even if empty, and so replaces what an item had."""


class Changes(NamedTuple):
    erase: list[Template]
    add: list[Template]
    renewed: int
    """How many are in both lists, because only what is noted beside the vector changes."""


def make_templates(
    model: Model,
    dataset: Dataset,
    metadata: Metadata = None,
    expires: float | None = None,
    *,
    strict: bool,
    region: Any = None,
    known: Sequence[Template] = (),
    workers: Workers | None = None,
) -> Batch:
    """One for each usable item. An item that one of the `known` templates stands for is not embedded again."""
    if dataset.judgements is not None:
        raise NearkinError("Judgements have no identities to enrol. Give a folder, or a table with labels.")
    items, labels = model.kind.within(dataset.items, region), dataset.labels.tolist()
    if len(items) != len(labels):
        raise NearkinError("The items and their identities do not line up. Give a list with one entry for each.")
    notes, files = _notes(dataset, items, metadata), _files(items)
    by_content = {each.content: each for each in known if each.content}
    made: dict[int, tuple[bytes, bytes, bytes | None]] = {
        position: (old.digest, old.vector, old.thumbnail)
        for position, file in files.items()
        if (old := by_content.get(file.content or b""))
    }
    skipped: list[Skipped] = []
    by_digest = {each.digest: (each.vector, each.thumbnail) for each in known}
    unknown = np.delete(np.arange(len(labels)), [*made])
    for part in encode_in_bulk(model, items, unknown, enrolling=True, known=by_digest, workers=workers):
        rows = part.all_or_error() if strict else part.rows
        made.update(zip(part.kept.tolist(), rows.tolist(), strict=True))
        skipped += part.skipped
    report_skipped(len(made), skipped)
    templates = [
        Template(labels[at], digest, vector, notes[at] if notes else "{}", expires, *files.get(at, _NO_FILE), thumbnail)
        for at, (digest, vector, thumbnail) in (sorted(made.items()) if known else made.items())
    ]
    unusable = {(labels[at], file.name) for at, file in files.items() if at not in made}
    return Batch(templates, skipped, unusable, notes is not None)


def tell_if_unlike(model: Model, new: list[Template], stored: list[Template]) -> None:
    """Two people of one name would let each other in, and raise each other's distances."""
    if stored and (model.calibration.far if model.calibration else model.threshold):
        own, probes = (unpack([each.vector for each in some], model.dim) for some in (stored, new))
        matches = (Match.of(probe, stored[0].identity, own) for probe in probes)
        if not any(model.decide(each.distance, None, None, each.templates, each.spread) for each in matches):
            warn(
                "This identity was enrolled already, and `verify` would have rejected the new items. "
                "If they are another person's, enrol the first again with --replace, and this one under another name."
            )


def changes(stored: list[Template], batch: Batch, mode: Mode) -> Changes:
    """`stored` has the templates of the batch's identities, or for a sync all."""
    wanted = {each.key: each for each in reversed(batch.templates)}  # of an item that comes twice, the first counts
    erase, renewed = [], 0
    unread = {identity for identity, _ in batch.unusable}.difference(identity for identity, _ in wanted)
    for old in stored:
        new = wanted.get(old.key)
        if new is None:
            # A file that cannot be read today still stands for its template, and so does an identity of only such.
            if mode != "add" and old.identity not in unread and (old.identity, old.name) not in batch.unusable:
                erase.append(old)
            continue
        new = _renewed(old, new, mode, batch.has_metadata)
        if new == old:
            del wanted[old.key]
        else:
            wanted[old.key], renewed = new, renewed + 1
            erase.append(old)
    return Changes(erase, [*reversed(wanted.values())], renewed)


def _renewed(old: Template, new: Template, mode: Mode, has_metadata: bool) -> Template:
    """An item that is enrolled again keeps its vector, and unless it is replaced all that goes unmentioned."""
    if mode == "replace":
        return new._replace(vector=old.vector, id=old.id)
    if mode == "sync":
        old = old._replace(name=new.name, source=new.source, content=new.content)
    return old._replace(metadata=new.metadata if has_metadata else old.metadata, expires=new.expires or old.expires)


def _files(items: Any) -> dict[int, _File]:
    """By position."""
    files = {}
    for position, item in enumerate(items if isinstance(items, list) else ()):
        if path := item_name(item):
            if lies_among_forgeries(path):
                raise NearkinError(f"{path} lies among forgeries, which are never enrolled. Move it if it is genuine.")
            source = source_of(item)
            files[position] = _File(os.path.basename(path), source, content_of(source))
    return files


def _notes(dataset: Dataset, items: Any, metadata: Metadata) -> list[str] | None:
    """Each item's metadata as JSON: the columns that the model does not use, and over them what was given."""
    spare, is_one = _spare_columns(dataset, items), metadata is None or isinstance(metadata, Mapping)
    try:
        if spare is None and is_one:
            return None if metadata is None and dataset.cells is None else [_as_json(metadata)] * len(dataset)
        given: Any = [metadata] * len(dataset) if is_one else metadata
        cells = [{}] * len(dataset) if spare is None else records(spare)
        return [_as_json({**own, **(each or {})}) for own, each in zip(cells, given, strict=True)]
    except (TypeError, ValueError) as error:
        raise NearkinError(
            f"Metadata is a dict of strings, numbers and lists of them, or one such dict for each item: {error}."
        ) from error


def _spare_columns(dataset: Dataset, items: Any) -> Rows | None:
    table = dataset.items if dataset.cells is None else dataset.cells
    if not isinstance(table, Rows) or isinstance(items, np.ndarray):
        return None
    spare = table.without([*(items.columns if isinstance(items, Rows) else ()), table.label or ""])
    return spare if spare.columns else None


def _number(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_number)


def _as_json(metadata: Any) -> str:
    return _ENCODER.encode({**(metadata or {})}).encode().decode()  # which refuses what is no valid text
