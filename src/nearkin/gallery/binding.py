"""The model that a gallery is bound to, as it is kept in the store."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.errors import NearkinError
from nearkin.gallery.store import Store, pack
from nearkin.model import Model
from nearkin.model.bulk import unpack
from nearkin.model.folder import CARD, FILES
from nearkin.model.seen import name_digests
from nearkin.neighbors import Array

_STRANGERS = "strangers"
_TAGS = "stranger tags"
_CALIBRATIONS = "calibrations"
KEYS = (*FILES, _STRANGERS, _TAGS, _CALIBRATIONS)


@dataclass(frozen=True)
class Binding:
    model: Model
    strangers: Array
    """Unnamed vectors of identities that are not enrolled; often none."""
    tags: Array
    """24 bits of a hash of each stranger's name: enough to drop one who enrols, too few to single out a name."""
    revision: int

    @classmethod
    def read(cls, store: Store) -> Self:
        files = {name: content for name in FILES if (content := store.get(name)) is not None}
        if not files:
            raise NearkinError(f"The gallery {store.place} has no model yet. Enrol with one (--model).")
        model = Model.from_files(files, store.place)
        strangers, tags = (store.get(key) or b"" for key in (_STRANGERS, _TAGS))
        return cls(model, unpack([strangers], model.dim), np.frombuffer(tags, "<u4"), store.revision().model)


def is_bound(store: Store) -> bool:
    return store.get(CARD) is not None


def bind(store: Store, model: Model) -> None:
    """Make this the gallery's model and calibration."""
    files = model.to_files()
    for name in FILES:
        store.put(name, files.get(name))
    store.put(_CALIBRATIONS, (store.get(_CALIBRATIONS) or b"") + _calibration_line(model))
    store.model_changed()


def keep_strangers(store: Store, vectors: Array, tags: Array) -> None:
    store.put(_STRANGERS, pack(vectors))
    store.put(_TAGS, tags.tobytes())
    store.model_changed()


def drop_strangers(store: Store, binding: Binding, enrolled: Iterable[str]) -> None:
    """A stranger who enrols would pass for a false match, and make `identify` refuse nearly everybody."""
    if len(binding.tags) and not (kept := ~np.isin(binding.tags, tags_of(enrolled))).all():
        keep_strangers(store, binding.strangers[kept], binding.tags[kept])


def tags_of(identities: Iterable[str]) -> Array:
    return (name_digests(identities) % 2**24).astype("<u4")


def check_same(store: Store, own: Model, given: Model) -> None:
    """Refuse a model that the gallery would otherwise silently ignore."""
    # A preset, or a spec that is imported again, gets today's defaults. It still names the gallery's model.
    kept = {name: value for name, value in own.kind.format_1_defaults.items() if getattr(own.kind, name) == value}
    if kept and given.fingerprint != own.fingerprint and given.kind.name == own.kind.name:
        given = replace(given, kind=replace(given.kind, **kept))
    if given.fingerprint != own.fingerprint:
        raise NearkinError(
            f"The gallery {store.place} was made with another model, and vectors of two models cannot be compared. "
            "Leave the model out to use the gallery's own, or move to this one with `nearkin rebuild`."
        )
    if _calibration_line(given) not in (store.get(_CALIBRATIONS) or b""):
        raise NearkinError(
            f"This model has a calibration that the gallery {store.place} never had. "
            "Leave the model out to keep the gallery's, or run `nearkin calibrate` on the gallery."
        )


def _calibration_line(model: Model) -> bytes:
    stored = json.dumps([model.fingerprint, model.calibration and model.calibration.to_dict()], sort_keys=True)
    return hashlib.sha256(stored.encode()).hexdigest().encode() + b"\n"
