"""The front door of a gallery."""

import builtins
import dataclasses
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from nearkin.data import Dataset, identity_name, read
from nearkin.errors import NearkinError
from nearkin.gallery.binding import Binding, bind, check_same, drop_strangers, is_bound, keep_strangers, tags_of
from nearkin.gallery.enrolling import make_templates, remake_templates
from nearkin.gallery.identifying import Limits, default_fpir, likely_doubles
from nearkin.gallery.index import Index, unpack
from nearkin.gallery.results import Enrolment, Entry, Identification, Neighbors
from nearkin.gallery.sqlite import SqliteStore
from nearkin.gallery.store import Store, Template
from nearkin.metrics import Calibration, OperatingPoint
from nearkin.metrics.openset import FEWEST_STRANGERS
from nearkin.metrics.scoring import identity_distance, spread
from nearkin.model import Decision, Model
from nearkin.model.decision import check_still_decides, required
from nearkin.pretrained import load

log = logging.getLogger(__name__)

_CANDIDATES = 5


class Gallery:
    """Templates of identities, bound to one model. Threads and processes may share it.

    `model` is needed only to create it: the gallery keeps its own copy.
    """

    def __init__(self, path: str | os.PathLike[str], model: Model | str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path)
        given = None if model is None else load(model)
        self._store: Store = SqliteStore(self.path, create=given is not None)
        self._limits = Limits(self._store)
        self._cached_index: Index | None = None
        try:
            with self._store.transaction(write=given is not None):
                if given is not None and not is_bound(self._store):
                    bind(self._store, given)
                self._binding = Binding.read(self._store, str(self.path))
                if given is not None:
                    check_same(self._store, self._binding.model, given, str(self.path))
        except BaseException:
            self.close()
            raise

    @property
    def model(self) -> Model:
        """The gallery's model, with its current calibration."""
        with self._view() as binding:
            return binding.model

    def enroll(
        self,
        identity: str,
        items: Any,
        *,
        metadata: dict[str, Any] | None = None,
        replace: bool = False,
        region: Any = None,
    ) -> Enrolment:
        """Add one item or several to an identity, all or none. `replace` erases its earlier templates."""
        model = self.model
        items = model.kind.within(items, region)
        embedded = model.embed_dataset(Dataset.of(items, [identity] * len(items)), strict=True, enrolling=True)
        return Enrolment(1, self._add(model, make_templates(embedded, metadata), replace), [], [])

    def enroll_many(
        self,
        identities: Any,
        items: Any,
        *,
        metadata: dict[str, Any] | None = None,
        replace: bool = False,
        region: Any = None,
    ) -> Enrolment:
        """As `enroll_from`, with one identity for each item."""
        return self.enroll_from(Dataset.of(items, identities), metadata=metadata, replace=replace, region=region)

    def enroll_from(
        self, data: Any, *, metadata: dict[str, Any] | None = None, replace: bool = False, region: Any = None
    ) -> Enrolment:
        """Enrol labelled data in one step. A few unusable items are listed in the result, and the rest go in."""
        model, dataset = self.model, read(data)
        if dataset.judgements is not None:
            raise NearkinError("Judgements have no identities to enrol. Give a folder, or a table with labels.")
        dataset = dataclasses.replace(dataset, items=model.kind.within(dataset.items, region))
        embedded = model.embed_dataset(dataset, enrolling=True)
        added = self._add(model, make_templates(embedded, metadata), replace)
        enrolled = set(embedded.dataset.labels)
        binding, index = self._snapshot()
        numbers = np.flatnonzero([identity in enrolled for identity in index.identities])
        doubles = likely_doubles(index, binding.model.calibration, numbers)
        return Enrolment(len(enrolled), added, embedded.skipped, doubles)

    def verify(
        self, identity: str, item: Any, *, far: float | None = None, threshold: float | None = None, region: Any = None
    ) -> Decision:
        """Is this item of this identity?"""
        with self._view() as binding:
            model, templates = binding.model, self._enrolled(identity)
        vectors = unpack([template.vector for template in templates], model.dim)
        distance = identity_distance(model.embed_one(item, region), vectors)
        return model.decide(distance, far, threshold, len(vectors), spread(vectors))

    def identify(
        self, item: Any, *, fpir: float | None = None, threshold: float | None = None, region: Any = None
    ) -> Identification:
        """Whose is this item, if anybody's?"""
        binding, index = self._snapshot()
        probe = binding.model.embed_one(item, region)
        if not len(index):
            return Identification(None, None, None, None, [])
        numbers, candidates = zip(*index.candidates(probe, _CANDIDATES), strict=True)
        if threshold is None:
            threshold, fpir = self._limits.threshold(binding, index, numbers[0], fpir)
        else:
            threshold = OperatingPoint.given(threshold, fpir).threshold
        best = candidates[0]
        identity = best.identity if best.distance <= threshold else None
        return Identification(identity, best.distance, threshold, fpir, [*candidates])

    def search(self, items: Any, k: int = 10, *, region: Any = None) -> Neighbors:
        """The k nearest templates of each item, or all of them where there are fewer."""
        if k < 1:
            raise NearkinError(f"k is the number of results, so it must be 1 or more; got {k}.")
        binding, index = self._snapshot()
        return index.search(binding.model.embed(items, region=region), k)

    def list(self, identity: str | None = None) -> builtins.list[Entry]:
        """Every enrolled identity in order, or just this one."""
        with self._view():
            templates = self._store.templates() if identity is None else self._enrolled(identity)
        groups = ((name, [*own]) for name, own in groupby(templates, lambda template: template.identity))
        return [
            Entry(name, len(own), [each.name for each in own], [json.loads(each.metadata) for each in own])
            for name, own in groups
        ]

    def forget(self, *identities: str) -> int:
        """Erase identities, all or none, and give the number of their templates."""
        with self._view(write=True):
            return self._store.remove([self._enrolled(identity)[0].identity for identity in identities])

    def calibrate(self, data: Any, *, far: float | None = None, split: str | None = None) -> Calibration:
        """Set the thresholds from this data, for every process that uses the gallery.

        Where it has 300 or more identities that are not enrolled, one unnamed vector of each is kept
        as evidence for `identify`.
        """
        before = self.model
        embedded, split = before.unseen(data, split)
        model = before.calibrated_on(embedded, far, split)
        check_still_decides(before.calibration, model.calibration)
        labels, firsts = np.unique(embedded.dataset.labels, return_index=True)
        with self._view(write=True, of=model):
            enrolled = {template.identity for template in self._store.templates()}
            strangers = np.flatnonzero([label not in enrolled for label in labels])
            if len(strangers) >= FEWEST_STRANGERS and embedded.dataset.judgements is None:
                log.warning("The gallery keeps one unnamed vector of each of %s strangers.", f"{len(strangers):,}")
                keep_strangers(self._store, embedded.vectors[firsts[strangers]], tags_of(labels[strangers]))
            bind(self._store, model)
        return required(model.calibration)

    def rebuild(self, model: Model | str | os.PathLike[str], data: Any = None) -> int:
        """Move to another model, all or nothing, from the enrolled files or from `data`. Gives the templates."""
        model = load(model)
        with self._view() as binding:
            revision, old = self._store.revision(), self._store.templates()
        new = remake_templates(old, binding.model.kind, model, None if data is None else read(data))
        with self._view(write=True):
            if self._store.revision() != revision:
                raise NearkinError("The gallery was written to meanwhile, so nothing was changed. Rebuild again.")
            self._store.remove([*{template.identity for template in old}])
            bind(self._store, model)
            keep_strangers(self._store, binding.strangers[:0], binding.tags[:0])
            return self._store.add(new)

    def info(self) -> dict[str, Any]:
        """Counts, the default fpir, identities that may be enrolled twice, and the model."""
        binding, index = self._snapshot()
        return {
            "identities": len(index),
            "templates": len(index.templates),
            "strangers": len(binding.strangers),
            "fpir": default_fpir(binding, len(index)),
            "doubles": likely_doubles(index, binding.model.calibration),
            "model": binding.model.info(),
        }

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _view(self, *, write: bool = False, of: Model | None = None) -> Iterator[Binding]:
        """A transaction, with the model as it is now. `of` is the model that made the vectors to be written."""
        with self._store.transaction(write=write):
            if self._store.revision().model != self._binding.revision:
                self._binding, self._cached_index = Binding.read(self._store, str(self.path)), None
            if of is not None and of.fingerprint != self._binding.model.fingerprint:
                raise NearkinError("The gallery was rebuilt meanwhile, so nothing was changed. Try again.")
            yield self._binding

    def _snapshot(self) -> tuple[Binding, Index]:
        with self._view() as binding:
            revision = self._store.revision().templates
            if self._cached_index is None or self._cached_index.revision != revision:
                self._cached_index = Index(self._all_templates(revision), binding.model.dim, revision)
            return binding, self._cached_index

    def _all_templates(self, revision: int) -> builtins.list[Template]:
        """Where new identities are the only change, as at a gate, only they are read."""
        index = self._cached_index
        if index and self._store.count() - len(index.templates) == revision - index.revision:
            added = self._store.newest(revision - index.revision)
            if {template.identity for template in added}.isdisjoint(index.identities):
                return index.templates + added
        return self._store.templates()

    def _add(self, model: Model, templates: builtins.list[Template], replace: bool) -> int:
        identities = {template.identity for template in templates}
        with self._view(write=True, of=model) as binding:
            if replace:
                self._store.remove([*identities])
            drop_strangers(self._store, binding, identities)
            return self._store.add(templates)

    def _enrolled(self, identity: str) -> builtins.list[Template]:
        templates = self._store.templates(identity_name(identity))
        if not templates:
            raise NearkinError(f"{identity!r} is not enrolled in {self.path}. `nearkin list` shows who is.")
        return templates
