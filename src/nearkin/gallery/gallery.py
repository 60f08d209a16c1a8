"""The front door of a gallery."""

import builtins
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from nearkin.data import Dataset, identity_name, read
from nearkin.errors import NearkinError, NotEnrolledError, expect_count, expect_path
from nearkin.gallery.binding import bind, drop_strangers, keep_strangers, tags_of
from nearkin.gallery.enrolling import Batch, Metadata, Mode, changes, make_templates, tell_if_unlike
from nearkin.gallery.expiry import Expires, as_iso, moment
from nearkin.gallery.filters import conditions, tell_unknown_keys
from nearkin.gallery.handle import Query
from nearkin.gallery.identifying import Limits, Match, default_fpir, likely_doubles
from nearkin.gallery.places import Place, copy, is_url, open_handle
from nearkin.gallery.rebuilding import remake_templates
from nearkin.gallery.results import Double, Enrolment, Entry, Identification, Neighbors
from nearkin.gallery.store import Template
from nearkin.metrics import Calibration
from nearkin.metrics.openset import FEWEST_STRANGERS
from nearkin.model import Decision, Model
from nearkin.model.bulk import unpack
from nearkin.model.cluster import on_ray
from nearkin.model.decision import check_still_decides, required
from nearkin.neighbors import Array
from nearkin.pretrained import load
from nearkin.warning import warn


class Gallery:
    """Templates of identities, bound to one model. Threads and processes may share it.

    `path` is a folder or a postgresql:// URL. `model` is needed only to create it: the gallery keeps its own copy.
    """

    def __init__(self, path: Place, model: Model | str | os.PathLike[str] | None = None) -> None:
        expect_path("path", path)
        self._handle = open_handle(path, None if model is None else load(model))
        self._store = self._handle.store
        self.path = self._store.place if is_url(path) else Path(path)
        """The folder, or the URL without its user and password."""
        self._limits = Limits(self._store)
        self._doubles: tuple[object, list[Double]] = None, []

    @property
    def model(self) -> Model:
        """The gallery's model, with its current calibration."""
        with self._handle.reading() as binding:
            return binding.model

    def enroll(
        self,
        identity: str,
        items: Any,
        *,
        metadata: Metadata = None,
        expires: Expires = None,
        replace: bool = False,
        region: Any = None,
    ) -> Enrolment:
        """Add one item or several to an identity, all or none. `replace` erases its other templates."""
        model = self.model
        collected = model.kind.within(items, region)
        dataset = Dataset.of(collected, [identity] * len(collected))
        batch = make_templates(model, dataset, metadata, moment(expires), strict=True)
        if model.kind.is_personal and not replace:
            with self._handle.reading():
                tell_if_unlike(model, batch.templates, self._store.templates({dataset.labels[0]}))
        added, removed = self._write(model, batch, "replace" if replace else "add")
        return Enrolment(1, added, [], [], removed)

    def enroll_many(
        self,
        identities: Any,
        items: Any,
        *,
        metadata: Metadata = None,
        expires: Expires = None,
        replace: bool = False,
        region: Any = None,
    ) -> Enrolment:
        """As `enroll_from`, with one identity for each item."""
        dataset = Dataset.of(items, identities)
        return self.enroll_from(dataset, metadata=metadata, expires=expires, replace=replace, region=region)

    def enroll_from(
        self,
        data: Any,
        *,
        metadata: Metadata = None,
        expires: Expires = None,
        replace: bool = False,
        region: Any = None,
        ray: str | None = None,
    ) -> Enrolment:
        """Enrol labelled data in one step. A few unusable items are listed in the result, and the rest go in.

        `ray` is the address of a Ray cluster to embed on, or "local".
        """
        return self._enroll_from(data, "replace" if replace else "add", metadata, expires, region, ray)

    def sync(
        self,
        data: Any,
        *,
        metadata: Metadata = None,
        expires: Expires = None,
        region: Any = None,
        ray: str | None = None,
    ) -> Enrolment:
        """As `enroll_from`, and erase every template whose item is not in the data."""
        return self._enroll_from(data, "sync", metadata, expires, region, ray)

    def verify(
        self, identity: str, item: Any, *, far: float | None = None, threshold: float | None = None, region: Any = None
    ) -> Decision:
        """Is this item of this identity?"""
        with self._handle.reading() as binding:
            model, templates = binding.model, self._enrolled(identity)
        vectors = unpack([template.vector for template in templates], model.dim)
        match = Match.of(model.embed_one(item, region), identity, vectors)
        return model.decide(match.distance, far, threshold, match.templates, match.spread)

    def identify(
        self, item: Any, *, fpir: float | None = None, threshold: float | None = None, region: Any = None
    ) -> Identification:
        """Whose is this item, if anybody's?"""
        while True:
            binding, roster = self._handle.roster()
            probe = binding.model.embed_one(item, region)
            found = self._limits.identify(binding, roster, probe, fpir, threshold)
            if found is not None:
                return found

    def search(
        self,
        items: Any,
        k: int = 10,
        *,
        where: dict[str, Any] | None = None,
        distinct: bool = False,
        exact: bool = False,
        region: Any = None,
    ) -> Neighbors:
        """The k nearest templates of each item, or all of them where there are fewer.

        `where` gives keys of the metadata a value, a list of values, or a range {"min": …, "max": …}.
        `distinct` keeps only the nearest template of each identity. `exact` compares with every template.
        """
        expect_count("k", k, "is the number of results")
        items = [*items] if isinstance(items, Iterator) else items  # a change of the model makes it embed them again
        query = Query(lambda model: model.embed(items, region=region), int(k), conditions(where), distinct, exact)
        found = self._handle.search(query)
        if where and not found.distances.shape[1]:
            with self._handle.reading():
                tell_unknown_keys(where, [each.metadata for each in self._store.following(0, 100)])
        return found

    def nearest(self, vectors: Array, k: int, *, distinct: bool = False) -> Neighbors:
        """As `search`, for vectors that the gallery's model has made already."""
        return self._handle.search(Query(lambda _: vectors, k, distinct=distinct))

    def thumbnail(self, identity: str) -> bytes | None:
        """A JPEG of its first template, in a gallery of photos."""
        with self._handle.reading():
            return self._enrolled(identity)[0].thumbnail

    def list(self, identity: str | None = None, *, after: str = "", limit: int | None = None) -> builtins.list[Entry]:
        """Every enrolled identity in order, or just this one. `after` and `limit` give one page."""
        with self._handle.reading():
            page = {*self._store.identities(after, _page_size(limit))} if after or limit is not None else None
            templates = self._store.listing(page if identity is None else {self._enrolled(identity)[0].identity})
        groups = ((name, [*own]) for name, own in groupby(templates, lambda template: template.identity))
        return [
            Entry(
                name,
                len(own),
                [each.name for each in own],
                [json.loads(each.metadata) for each in own],
                [as_iso(each.expires) for each in own],
            )
            for name, own in groups
        ]

    def identities(self, *, after: str = "", limit: int | None = None) -> builtins.list[str]:
        """Only the names, in order. `after` and `limit` give one page of them."""
        with self._handle.reading():
            return self._store.identities(after, _page_size(limit))

    def forget(self, *identities: str) -> int:
        """Erase identities, all or none, and give the number of their templates."""
        self.expire()  # or one that has just expired would be "not enrolled", and still on disk
        with self._handle.writing() as erase:
            try:
                ids = {template.id for identity in identities for template in self._enrolled(identity)}
            except NotEnrolledError as error:
                raise NotEnrolledError(f"{error} Nothing was erased.") from None
            erase([*ids])
        return len(ids)

    def expire(self) -> None:
        """Erase what has expired now, without waiting for the next opening or write."""
        self._handle.expire()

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
        with self._handle.writing(of=model):
            enrolled = {template.identity for template in self._store.listing({*labels})}
            strangers = np.flatnonzero([label not in enrolled for label in labels])
            if len(strangers) >= FEWEST_STRANGERS and embedded.dataset.judgements is None:
                warn("The gallery keeps one unnamed vector of each of %s strangers.", f"{len(strangers):,}")
                keep_strangers(self._store, embedded.vectors[firsts[strangers]], tags_of(labels[strangers]))
            bind(self._store, model)
        return required(model.calibration)

    def rebuild(self, model: Model | str | os.PathLike[str], data: Any = None) -> int:
        """Move to another model, all or nothing, from the enrolled files or from `data`. Gives the templates."""
        model = load(model)
        with self._handle.reading() as binding:
            revision, old = self._store.revision(), self._store.templates()
        new = remake_templates(old, binding.model.kind, model, None if data is None else read(data, cells=True))
        with self._handle.writing(unchanged_since=revision) as erase:
            erase([template.id for template in old])
            bind(self._store, model)
            keep_strangers(self._store, binding.strangers[:0], binding.tags[:0])
            self._store.add(new)
        return len(new)

    def backup(self, destination: Place) -> None:
        """Copy the gallery as it is at one moment to a new folder or URL. Others may go on using it."""
        copy(self._store, destination)

    def info(self) -> dict[str, Any]:
        """Counts, how it searches, the default fpir, identities that may be enrolled twice, and the model."""
        binding, roster = self._handle.roster()
        recall, (revision, doubles) = roster.recall, self._doubles
        if revision != (now := (binding.revision, roster.revision, roster.templates)):
            doubles = likely_doubles(roster, binding.model.calibration)
            self._doubles = now, doubles
        return {
            "identities": len(roster),
            "templates": roster.templates,
            "index": "exact" if recall is None else "approximate",
            "recall": 1.0 if recall is None else recall,
            "strangers": len(binding.strangers),
            "fpir": default_fpir(binding, len(roster)),
            "doubles": [*doubles],
            "model": binding.model.info(),
        }

    def default_rates(self) -> tuple[float | None, float | None]:
        """The far of `verify` and the fpir of `identify`, where none is named."""
        binding, roster = self._handle.roster()
        calibration = binding.model.calibration
        return calibration.far if calibration else None, default_fpir(binding, len(roster))

    def warm_up(self) -> None:
        """Load the index now, so that the first search does not wait for it."""
        self.nearest(np.ones((1, self.model.dim), np.float32), 1)

    def close(self) -> None:
        with suppress(NearkinError):
            self._handle.expire(wait=False)
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _enroll_from(
        self, data: Any, mode: Mode, metadata: Metadata, expires: Expires, region: Any, ray: str | None
    ) -> Enrolment:
        until, dataset = moment(expires), read(data, cells=True)
        with self._handle.reading() as binding:
            model, known = binding.model, self._store.templates() if mode == "sync" else []
        with on_ray(ray, model) as workers:
            batch = make_templates(
                model, dataset, metadata, until, strict=False, region=region, known=known, workers=workers
            )
        del known
        added, removed = self._write(model, batch, mode)
        enrolled, doubles = {template.identity for template in batch.templates}, []
        if model.calibration:
            doubles = likely_doubles(self._handle.roster()[1], model.calibration, enrolled)
        return Enrolment(len(enrolled), added, batch.skipped, doubles, removed)

    def _write(self, model: Model, batch: Batch, mode: Mode) -> tuple[int, int]:
        """How many templates are new, and how many are gone."""
        identities = {template.identity for template in batch.templates}
        with self._handle.writing(of=model) as erase:
            digests = [template.digest for template in batch.templates] if mode == "add" else None
            change = changes(self._store.templates(None if mode == "sync" else identities, digests), batch, mode)
            erase([template.id for template in change.erase])
            drop_strangers(self._store, self._handle.binding(), identities)
            self._store.add(change.add)
        return len(change.add) - change.renewed, len(change.erase) - change.renewed

    def _enrolled(self, identity: str) -> builtins.list[Template]:
        templates = self._store.templates({identity_name(identity)})
        if not templates:
            raise NotEnrolledError(f"{identity!r} is not enrolled.")
        return templates


def _page_size(limit: int | None) -> int | None:
    if limit is not None:
        expect_count("limit", limit, "is the number of identities on a page")
    return limit and min(int(limit), 2**62)
