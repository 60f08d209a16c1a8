"""The front door of a gallery."""

import builtins
import dataclasses
import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from nearkin.data import Dataset, identity_name, read
from nearkin.errors import NearkinError, NotEnrolledError, expect_count, expect_path
from nearkin.gallery.binding import bind
from nearkin.gallery.changes import Mode
from nearkin.gallery.enrolling import Metadata, make_templates
from nearkin.gallery.expiry import Expires, as_iso, moment
from nearkin.gallery.filters import conditions, tell_unknown_keys
from nearkin.gallery.handle import Query
from nearkin.gallery.identifying import Limits, Match, default_fpir, likely_doubles
from nearkin.gallery.places import Place, copy, is_url, open_handle
from nearkin.gallery.rebuilding import remake_templates
from nearkin.gallery.results import Double, Enrolment, Entry, Identification, Neighbors
from nearkin.gallery.store import Template
from nearkin.gallery.strangers import Strangers, strangers_after_calibration
from nearkin.gallery.table_columns import check_no_span_in, check_spare_columns, read_expiries
from nearkin.gallery.writing import write_batch
from nearkin.metrics import Calibration
from nearkin.model import Decision, Model
from nearkin.model.bulk import unpack
from nearkin.model.cluster import on_ray
from nearkin.model.decision import required
from nearkin.neighbors import Array
from nearkin.pretrained import load
from nearkin.warning import collecting_warnings, warn


class BulkOptions(TypedDict, total=False):
    """The keywords of every call that enrols many identities."""

    metadata: Metadata
    """One dict for all items, or a list with one for each. Without it, an identity's own metadata carries over."""
    expires: Expires
    """A span such as "24h", a time, or "never". Without it, an identity's own expiry carries over."""
    expires_column: str | None
    """The column of a table that holds each row's expiry. `expires` then stands in for its empty cells."""
    meta_columns: Collection[str]
    """Columns that are named like an expiry, but are metadata, such as a best-before date."""
    region: Any
    """The box (x, y, width, height) to cut from each image."""
    ray: str | None
    """The address of a Ray cluster to embed on, or "local"."""
    force: bool
    """Go on where nearkin suspects a slip, such as another person under a name that is in use."""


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
        self._has_tried_to_enroll = False
        self._first_revision = self._model_revision() if self._store.is_new else None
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
        force: bool = False,
    ) -> Enrolment:
        """Add one item or several to an identity, all or none. `replace` erases its other templates.

        Without `metadata` or `expires`, the new templates get the identity's own; `expires="never"` lifts its expiry.
        A face or signature that is clearly somebody else's is refused unless `replace` or `force` is given, and so
        are rows that are labelled with several identities, unless `force` is.
        """
        self._has_tried_to_enroll = True
        with collecting_warnings() as warnings:
            model = self.model
            collected = model.kind.within(items, region)
            dataset = self._as_spelled(Dataset.of(collected, [identity] * len(collected)))
            if not force:
                check_no_span_in(metadata)
                check_spare_columns(dataset.labels[0], items, collected, has_expiry=expires is not None)
            batch = make_templates(model, dataset, metadata, moment(expires), strict=True)
            result = write_batch(self._handle, model, batch, "replace" if replace else "add", strict=True, force=force)
        return dataclasses.replace(result, warnings=warnings)

    def enroll_many(
        self, identities: Any, items: Any, *, replace: bool = False, **options: Unpack[BulkOptions]
    ) -> Enrolment:
        """As `enroll_from`, with one identity for each item."""
        self._has_tried_to_enroll = True
        return self.enroll_from(Dataset.of(items, identities), replace=replace, **options)

    def enroll_from(self, data: Any, *, replace: bool = False, **options: Unpack[BulkOptions]) -> Enrolment:
        """Enrol labelled data in one step. A few unusable items are listed in the result, and the rest go in.

        `replace` erases the other templates of the data's identities. `BulkOptions` explains the other keywords.
        """
        return self._enroll_from(data, "replace" if replace else "add", False, **options)

    def sync(self, data: Any, *, dry_run: bool = False, **options: Unpack[BulkOptions]) -> Enrolment:
        """As `enroll_from`, and erase every template whose item is not in the data.

        It refuses to erase more than half of the gallery without `force`. With `dry_run` it changes nothing, and
        returns what it would do.
        """
        return self._enroll_from(data, "sync", dry_run, **options)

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
        with self._handle.writing():
            try:
                ids = {template.id for identity in identities for template in self._enrolled(identity)}
            except NotEnrolledError as error:
                raise NotEnrolledError(f"{error} Nothing was erased.") from None
            self._handle.erase([*ids])
        return len(ids)

    def expire(self) -> None:
        """Erase what has expired now, without waiting for the next opening or write."""
        self._handle.expire()

    def calibrate(
        self, data: Any, *, far: float | None = None, split: str | None = None, force: bool = False
    ) -> Calibration:
        """Set the thresholds from this data, for every process that uses the gallery.

        The default rate stays, unless `far` names another. Data that cannot state it is refused without `force`.
        Where the data has 300 or more identities that are not enrolled, one unnamed vector of each is kept
        as evidence for `identify`.
        """
        before = self.model
        with collecting_warnings() as warnings:
            model, embedded = before.recalibrate(data, far, split, in_place=True, force=force)
            with self._handle.writing(of=model):
                binding = self._handle.binding()
                if binding.model.promise != before.promise:
                    raise NearkinError("The gallery was calibrated meanwhile, so nothing was changed. Try again.")
                strangers_after_calibration(self._store, binding.strangers, embedded).write(self._store)
                bind(self._store, model)
        return dataclasses.replace(required(model.calibration), warnings=warnings)

    def rebuild(self, model: Model | str | os.PathLike[str], data: Any = None, *, force: bool = False) -> int:
        """Move to another model, all or nothing, from the enrolled files or from `data`. Gives the templates.

        The gallery keeps its default rate. Where the new model's calibration cannot state that, it does not decide
        until it is calibrated; `force` takes the new model's own default instead.
        """
        given = load(model)
        with self._handle.reading() as binding:
            revision, old = self._store.revision(), self._store.templates()
        model = given if force else given.held_to(binding.model.promise)
        dataset = None if data is None else self._as_spelled(read(data))
        new = remake_templates(old, binding.model.kind, model, dataset)
        with self._handle.writing(unchanged_since=revision):
            self._store.erase([template.id for template in old])
            bind(self._store, model, also_known_as=given)
            Strangers.named(np.empty((0, model.dim)), ()).write(self._store)
            self._store.add(new)
        if model.unmet:
            warn(
                "The new model has no evidence for %s, so the gallery cannot decide until you calibrate it.",
                model.unmet,
            )
        elif len(binding.strangers):
            warn("The strangers' vectors were the old model's, so `identify` may state another fpir. Calibrate again.")
        return len(new)

    def backup(self, destination: Place) -> None:
        """Copy the gallery as it is at one moment to a new folder or URL. Others may go on using it."""
        copy(self._store, destination)

    def info(self) -> dict[str, Any]:
        """Counts, how it searches, the default fpir, identities that may be enrolled twice, and the model."""
        binding, roster = self._handle.roster()
        recall, (revision, doubles) = roster.recall, self._doubles
        if revision != (now := (binding.revision, roster.revision, roster.templates, self._store.restores)):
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
        """Close the gallery. If this object created it, and its first enrolment failed, it is deleted again."""
        with suppress(NearkinError):
            self._handle.expire(wait=False)
        with suppress(NearkinError):
            is_as_created = self._store.is_new and self._model_revision() == self._first_revision  # so not calibrated
            if is_as_created and self._has_tried_to_enroll:
                self._store.discard()
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._has_tried_to_enroll |= error_type is not None
        self.close()

    def _enroll_from(
        self,
        data: Any,
        mode: Mode,
        dry_run: bool,
        *,
        metadata: Metadata = None,
        expires: Expires = None,
        expires_column: str | None = None,
        meta_columns: Collection[str] = (),
        region: Any = None,
        ray: str | None = None,
        force: bool = False,
    ) -> Enrolment:
        self._has_tried_to_enroll = True
        with collecting_warnings() as warnings:
            until = moment(expires)
            if not force:
                check_no_span_in(metadata)
            dataset = self._as_spelled(read(data))
            if mode != "sync" and not force and len(left_out := dataset.left_out) > len(dataset):
                raise NearkinError(
                    f"Most of the data, {len(left_out):,} items, belongs to no identity, so nothing was enrolled. "
                    f"The first is {left_out[0].name}: {left_out[0].reason} --force enrols the rest."
                )
            expiries = None
            if expires_column is not None:
                dataset, metadata, expiries = read_expiries(dataset, metadata, expires_column, until)
            with self._handle.reading() as binding:
                model, known = binding.model, self._store.templates() if mode == "sync" else []
            with on_ray(ray, model) as workers:
                batch = make_templates(
                    model,
                    dataset,
                    metadata,
                    expiries or until,
                    strict=False,
                    region=region,
                    known=known,
                    workers=workers,
                    meta_columns=[meta_columns] if isinstance(meta_columns, str) else meta_columns,
                )
            del known
            result = write_batch(self._handle, model, batch, mode, strict=False, force=force, dry_run=dry_run)
            doubles = []
            if model.calibration and not dry_run:
                enrolled = {template.identity for template in batch.templates}
                doubles = likely_doubles(self._handle.roster()[1], model.calibration, enrolled)
        return dataclasses.replace(result, doubles=doubles, warnings=warnings)

    def _model_revision(self) -> int:
        with self._handle.reading() as binding:
            return binding.revision

    def _as_spelled(self, dataset: Dataset) -> Dataset:
        """Spaces around a name are dropped, unless the gallery holds that name with them."""
        if not dataset.padded:
            return dataset
        with self._handle.reading():
            stored = {each.identity.strip(): each.identity for each in self._store.listing(dataset.padded)}
        return dataclasses.replace(
            dataset, labels=np.array([stored.get(each, each) for each in dataset.labels], object)
        )

    def _enrolled(self, identity: str) -> builtins.list[Template]:
        name = identity_name(identity)
        templates = self._store.templates({name})
        if not templates and name != name.strip():
            templates = self._store.templates({name.strip()})
        if not templates:
            raise NotEnrolledError(f"{identity!r} is not enrolled.")
        return templates


def _page_size(limit: int | None) -> int | None:
    if limit is not None:
        expect_count("limit", limit, "is the number of identities on a page")
    return limit and min(int(limit), 2**62)
