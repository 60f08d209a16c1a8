"""The same gallery under another model."""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data import Dataset, Region, item_name
from nearkin.errors import NearkinError
from nearkin.gallery.enrolling import changes, make_templates
from nearkin.gallery.sources import content_of, item_at
from nearkin.gallery.store import Template
from nearkin.kinds import Kind
from nearkin.model import Model
from nearkin.model.seen import digests

_NAMED = 10


def remake_templates(old: list[Template], old_kind: Kind, model: Model, dataset: Dataset | None) -> list[Template]:
    """From `dataset`, or else from the files that were enrolled. Metadata and expiry carry over."""
    if dataset is None:
        paths = [template.source and item_at(template.source) for template in old]
        lost = [
            str(item_name(path) or f"an item of {each.identity}")
            for each, path in zip(old, paths, strict=True)
            if not os.path.isfile((each.source or b"").partition(b"\0")[0])
        ]
    else:
        lost = sorted({template.identity for template in old}.difference(dataset.labels))
    if lost:
        raise NearkinError(
            f"Nothing was changed, since {len(lost):,} are missing: {', '.join(lost[:_NAMED])}. "
            "Give data with every enrolled identity (--from), or forget those identities first."
        )
    if not old:
        return []
    if dataset is None:
        _check_unchanged(old, old_kind, paths)
        batch, befores = make_templates(model, Dataset.of(paths, [each.identity for each in old]), strict=True), old
    else:
        # Identities that are not enrolled stay out: they may have been forgotten on purpose.
        enrolled, in_common = {template.identity for template in old}, cache(lambda: _in_common(old))
        dataset = dataset.take(np.flatnonzero([label in enrolled for label in dataset.labels]))
        batch = make_templates(model, _in_their_regions(dataset, old), strict=True)
        by_name = {(template.identity, template.name): template for template in old if template.name}
        by_key = {template.key: template for template in old}
        befores = [
            by_key.get(new.key) or by_name.get((new.identity, new.name or "")) or in_common()[new.identity]
            for new in batch.templates
        ]
    templates = [
        new._replace(metadata=before.metadata if new.metadata == "{}" else new.metadata, expires=before.expires)
        for new, before in zip(batch.templates, befores, strict=True)
    ]
    return changes([], batch._replace(templates=templates), "add").add


def _in_common(old: list[Template]) -> dict[str, Template]:
    """For an item that is new: the metadata that all of its identity's templates share, and their last expiry."""
    common: dict[str, Template] = {}
    for template in old:
        if (other := common.setdefault(template.identity, template)) is not template:
            ours, theirs = json.loads(template.metadata), json.loads(other.metadata)
            metadata = json.dumps({key: ours[key] for key in ours if theirs.get(key) == ours[key]}, ensure_ascii=False)
            expires = template.expires and other.expires and max(template.expires, other.expires)
            common[template.identity] = other._replace(metadata=metadata, expires=expires)
    return common


def _in_their_regions(dataset: Dataset, old: list[Template]) -> Dataset:
    """A file that was enrolled by a region is known by its identity and name, and is cut in the same way."""
    sources = {(each.identity, each.name): item_at(each.source) for each in old if each.source}
    boxes = {key: source.box for key, source in sources.items() if isinstance(source, Region)}
    if not boxes:
        return dataset
    items = []
    for label, item in zip(dataset.labels, dataset.items, strict=True):
        box = boxes.get((label, os.path.basename(item if isinstance(item, str) else item_name(item) or "")))
        items.append(Region(Path(item) if isinstance(item, str) else item, box) if box else item)
    return replace(dataset, items=items)


def _check_unchanged(old: list[Template], kind: Kind, paths: list[Any]) -> None:
    """A path such as upload.jpg may since have been used for somebody else."""
    rewritten = np.flatnonzero([each.content != content_of(each.source or b"") for each in old])
    now = [digest for part in kind.chunks(paths, rewritten) for digest in digests(part.all_or_error())]
    if changed := [
        str(item_name(paths[row]))
        for row, digest in zip(rewritten, now, strict=True)
        if old[row].digest != digest.tobytes()
    ]:
        raise NearkinError(
            f"Nothing was changed, since {len(changed):,} files are no longer what was enrolled: "
            f"{', '.join(changed[:_NAMED])}. Give data with every enrolled identity (--from)."
        )
