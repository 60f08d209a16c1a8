"""Which templates an enrolment adds and erases, and what the new ones inherit from those that are stored."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from nearkin.gallery.enrolling import Batch
from nearkin.gallery.expiry import NEVER
from nearkin.gallery.store import Listed, Template

Mode = Literal["add", "replace", "sync"]
"""What happens to stored templates that the batch lacks: they stay, those of its identities go, or all go."""


class Inherited(NamedTuple):
    """What a new template gets where its enrolment says nothing."""

    metadata: str = "{}"
    expires: float | None = None


class Changes(NamedTuple):
    """A stored template never changes, so one whose metadata or expiry does is erased and added again."""

    added: list[Template]
    removed: list[Template]
    renewed: list[tuple[Template, Template]]
    """Each as it is stored, and as it will be."""


def inherited_by_identity(stored: Iterable[Listed | Template]) -> dict[str, Inherited]:
    """Return, for each identity, the metadata that all of its templates share and the last of their expiries."""
    found: dict[str, Inherited] = {}
    for template in stored:
        own = Inherited(template.metadata, template.expires)
        if (common := found.setdefault(template.identity, own)) != own:
            expires = own.expires and common.expires and max(own.expires, common.expires)
            found[template.identity] = Inherited(_shared(common.metadata, own.metadata), expires)
    return found


def plan_changes(stored: Sequence[Template], batch: Batch, mode: Mode, inherited: dict[str, Inherited]) -> Changes:
    """Compare a batch with the `stored` templates that it may affect. Nothing is written."""
    wanted = {each.key: each for each in reversed(batch.templates)}  # of an item that comes twice, the first counts
    unread = {identity for identity, _ in batch.unusable}.difference(identity for identity, _ in wanted)
    lifted = batch.never_expiring()
    removed, renewed = [], []
    for old in stored:
        new = wanted.pop(old.key, None)
        # A file that cannot be read today still stands for its template, and so does an identity of only such files.
        is_unread = old.identity in unread or (old.identity, old.name) in batch.unusable
        if new is None and mode != "add" and not is_unread:
            removed.append(old)
            continue
        updated = old
        if new is not None:
            # An item that is enrolled again keeps its vector. Only `add` also keeps the file that it first came from.
            updated = old if mode == "add" else new._replace(vector=old.vector, thumbnail=old.thumbnail, id=old.id)
            updated = updated._replace(
                metadata=new.metadata if batch.has_metadata else old.metadata, expires=new.expires or old.expires
            )
        if updated.expires == NEVER or (old.identity in lifted and not (new and new.expires)):
            updated = updated._replace(expires=None)
        if updated != old:
            renewed.append((old, updated))
    added = [*reversed(wanted.values())]
    if inherited or lifted:
        added = _with_inherited(added, removed, inherited, batch)
    return Changes(added, removed, renewed)


def forgotten_by(changes: Changes, stored: Sequence[Template]) -> set[str]:
    """Return the identities that are left with no template. `stored` must hold all templates of each."""
    left = Counter(each.identity for each in stored) - Counter(each.identity for each in changes.removed)
    return {each.identity for each in changes.removed}.difference(left, (each.identity for each in changes.added))


def mass_erasure(changes: Changes, stored: Sequence[Template]) -> str | None:
    """Describe a sync that would erase more than half of the gallery, which is the mark of wrong data. Else None.

    A template that gives way to a new one of its identity, as for a re-saved file, does not count. Templates that
    only move to other identities are counted apart, so that renaming a few beside erasing a few is no alarm.
    """
    new_digests = {each.digest for each in changes.added}
    gone = [each for each in changes.removed if each.digest not in new_digests]
    if 2 * (moved := len(changes.removed) - len(gone)) > len(stored):
        return f"erase {moved:,} of the {len(stored):,} templates, and enrol their items under other names"
    identities = len({each.identity for each in stored})
    forgotten = forgotten_by(changes, stored).intersection(each.identity for each in gone)
    if 2 * len(forgotten) > identities:
        return f"erase {len(forgotten):,} of the {identities:,} identities"
    lost = (Counter(each.identity for each in gone) - Counter(each.identity for each in changes.added)).total()
    return f"erase {lost:,} of the {len(stored):,} templates" if 2 * lost > len(stored) else None


def _with_inherited(
    added: list[Template], removed: list[Template], inherited: dict[str, Inherited], batch: Batch
) -> list[Template]:
    """A new template inherits from the file that it replaces, or else from its identity, or from its former name."""
    identities = {each.identity for each in batch.templates}
    by_file = {(each.identity, each.name): each for each in removed if each.name}
    renamed = {
        each.digest: each for each in sorted(removed, key=lambda each: each.identity) if each.identity not in identities
    }
    templates = []
    for new in added:
        source = (
            by_file.get((new.identity, new.name or ""))
            or inherited.get(new.identity)
            or renamed.get(new.digest)
            or Inherited()
        )
        expires = None if new.expires == NEVER else new.expires or source.expires
        templates.append(
            new._replace(metadata=new.metadata if batch.has_metadata else source.metadata, expires=expires)
        )
    return templates


def _shared(first: str, second: str) -> str:
    """The keys and values that two JSON objects have in common, as another."""
    if first in (second, "{}"):
        return first
    ours, theirs = json.loads(first), json.loads(second)
    return json.dumps(
        {key: ours[key] for key in ours if key in theirs and theirs[key] == ours[key]}, ensure_ascii=False
    )
