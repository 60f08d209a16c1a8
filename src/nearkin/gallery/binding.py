"""The model that a gallery is bound to, as it is kept in the store."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Self

from nearkin.errors import NearkinError
from nearkin.gallery.store import Store
from nearkin.gallery.strangers import TAGS_KEY, VECTORS_KEY, Strangers
from nearkin.model import Model
from nearkin.model.folder import CARD, FILES

_CALIBRATIONS = "calibrations"
KEYS = (*FILES, VECTORS_KEY, TAGS_KEY, _CALIBRATIONS)


@dataclass(frozen=True)
class Binding:
    model: Model
    strangers: Strangers
    revision: int

    @classmethod
    def read(cls, store: Store) -> Self:
        files = {name: content for name in FILES if (content := store.get(name)) is not None}
        if not files:
            raise NearkinError(f"The gallery {store.place} has no model yet. Enrol with one (--model).")
        model = Model.from_files(files, store.place)
        return cls(model, Strangers.read(store, model.dim), store.revision().model)


def is_bound(store: Store) -> bool:
    return store.get(CARD) is not None


def bind(store: Store, model: Model, also_known_as: Model | None = None) -> None:
    """Make this the gallery's model and calibration. It can later be opened by naming either of the two models."""
    files = model.to_files()
    for name in FILES:
        store.put(name, files.get(name))
    lines = {_calibration_line(model), _calibration_line(also_known_as or model)}
    store.put(_CALIBRATIONS, b"".join([store.get(_CALIBRATIONS) or b"", *sorted(lines)]))
    store.model_changed()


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
