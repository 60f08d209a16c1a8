"""From items to templates."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data import Dataset, Region, item_name
from nearkin.data.folders import lies_among_forgeries
from nearkin.errors import NearkinError
from nearkin.gallery.index import pack
from nearkin.gallery.store import Template
from nearkin.kinds import Kind
from nearkin.model import Model
from nearkin.model.embedded import Embedded
from nearkin.model.seen import digests


def make_templates(embedded: Embedded, metadata: dict[str, Any] | None) -> list[Template]:
    """One for each item, all with the same metadata."""
    try:
        stored = json.dumps({**(metadata or {})}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise NearkinError(f"Metadata must be a dict of strings, numbers and lists of them: {error}.") from error
    dataset, templates = embedded.dataset, []
    for item, identity, vector, digest in zip(
        dataset.items, dataset.labels, embedded.vectors, embedded.digests, strict=True
    ):
        path = item_name(item)
        if path and lies_among_forgeries(path):
            raise NearkinError(f"{path} lies among forgeries, which are never enrolled. Move it if it is genuine.")
        source = _source(item) if path else None
        templates.append(
            Template(identity, path and os.path.basename(path), source, stored, pack(vector), digest.tobytes())
        )
    return templates


def remake_templates(old: list[Template], old_kind: Kind, model: Model, dataset: Dataset | None) -> list[Template]:
    """The same gallery under another model: from `dataset`, or else from the files that were enrolled."""
    if dataset is None:
        paths = [template.source and _item(template.source) for template in old]
        lost = [
            str(item_name(path) or f"an item of {each.identity}")
            for each, path in zip(old, paths, strict=True)
            if not os.path.isfile((each.source or b"").partition(b"\0")[0])
        ]
    else:
        lost = sorted({template.identity for template in old}.difference(dataset.labels))
    if lost:
        raise NearkinError(
            f"Nothing was changed, since {len(lost):,} are missing: {', '.join(lost[:10])}. "
            "Give data with every enrolled identity (--from), or forget those identities first."
        )
    if not old:
        return []
    identities = [template.identity for template in old]
    if dataset is None:
        _check_unchanged(old, old_kind, paths)
        new = make_templates(model.embed_dataset(Dataset.of(paths, identities), strict=True), None)
        return [template._replace(metadata=before.metadata) for template, before in zip(new, old, strict=True)]
    dataset = replace(dataset, items=model.kind.collect(dataset.items))
    # Identities that are not enrolled stay out: they may have been forgotten on purpose.
    enrolled = set(identities)
    dataset = dataset.take([row for row, label in enumerate(dataset.labels) if label in enrolled])
    dataset = _in_their_regions(dataset, old)
    by_item = {(template.identity, template.name): template.metadata for template in old}
    by_identity = {template.identity: template.metadata for template in old}
    return [
        new._replace(metadata=by_item.get((new.identity, new.name), by_identity[new.identity]))
        for new in make_templates(model.embed_dataset(dataset, strict=True, enrolling=True), None)
    ]


def _in_their_regions(dataset: Dataset, old: list[Template]) -> Dataset:
    """A file that was enrolled by a region is known by its identity and name, and is cut in the same way."""
    sources = {(each.identity, each.name): _item(each.source) for each in old if each.source}
    boxes = {key: source.box for key, source in sources.items() if isinstance(source, Region)}
    if not boxes:
        return dataset
    items = []
    for label, item in zip(dataset.labels, dataset.items, strict=True):
        box = boxes.get((label, os.path.basename(item_name(item) or "")))
        items.append(Region(item, box) if box else item)
    return replace(dataset, items=items)


def _source(item: Any) -> bytes:
    if isinstance(item, Region):
        return _source(item.whole) + b"\0" + json.dumps(item.box).encode()
    return os.fsencode(os.path.abspath(item))


def _item(source: bytes) -> Path | Region:
    path, _, box = source.partition(b"\0")
    return Region(_item(path), tuple(json.loads(box))) if box else Path(os.fsdecode(path))


def _check_unchanged(old: list[Template], kind: Kind, paths: list[Any]) -> None:
    """A path such as upload.jpg may since have been used for somebody else."""
    now = np.concatenate([digests(part.all_or_error()) for part in kind.chunks(paths)])
    if changed := [
        str(item_name(path))
        for each, path, digest in zip(old, paths, now, strict=True)
        if each.digest != digest.tobytes()
    ]:
        raise NearkinError(
            f"Nothing was changed, since {len(changed):,} files are no longer what was enrolled: "
            f"{', '.join(changed[:10])}. Give data with every enrolled identity (--from)."
        )
