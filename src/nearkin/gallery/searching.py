"""What one handle of a gallery keeps between searches."""

import threading
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from nearkin.gallery.filters import Column, Condition
from nearkin.gallery.index import Index
from nearkin.gallery.results import Neighbors
from nearkin.gallery.selection import Selection
from nearkin.gallery.store import Store
from nearkin.neighbors import Array

_FILTERS_KEPT = 8


class Searcher:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder
        self.index: Index | None = None
        self._selections: dict[tuple[Condition, ...], Selection] = {}
        self._columns: dict[str, Column] = {}
        self._results: WeakSet[Neighbors] = WeakSet()
        self._lock = threading.Lock()

    def select(self, dim: int, where: tuple[Condition, ...]) -> Selection:
        """Inside a transaction: the templates that meet these conditions now."""
        old, index = self.index, Index.read(self._store, self._folder, dim, self.index)
        if index is not old:
            self.index, self._selections = index, {}
            # A column keeps the values of erased templates, so it is read anew once the gallery has turned over.
            self._columns = {key: each for key, each in self._columns.items() if not each.is_stale(index.revision)}
        selection = self._selections.pop(where, None) or Selection(index, self._mask(index, where))
        self._selections = dict([*self._selections.items()][-_FILTERS_KEPT:]) | {where: selection}
        return selection

    def search(self, selection: Selection, probes: Array, k: int, *, distinct: bool, exact: bool) -> Neighbors:
        distances, identities, ids = _nearest(selection, probes, k, distinct, exact)
        found = Neighbors(identities, distances, lambda column: self._details(ids, column))
        with self._lock:
            self._results.add(found)
        return found

    def close(self) -> None:
        """Results that are still in use get their names and metadata while that is possible."""
        with self._lock:
            results, self._results = [*self._results], WeakSet()
        for found in results:
            found.load()
        self.index, self._selections, self._columns = None, {}, {}

    def _mask(self, index: Index, where: tuple[Condition, ...]) -> Array:
        mask = index.visible
        for condition in where:
            column = self._columns.get(condition.key) or self._columns.setdefault(condition.key, Column(condition.key))
            met = np.zeros(len(mask), bool)
            met[index.rows_of(column.matching(self._store, condition))] = True
            mask = mask & met
        return mask

    def _details(self, ids: Array, column: str) -> list[Any]:
        with self._store.transaction():
            values = self._store.details(np.unique(ids).tolist(), column)
        return [values.get(id) for id in ids.ravel().tolist()]


def _nearest(selection: Selection, probes: Array, k: int, distinct: bool, exact: bool) -> list[Array]:
    """Distances, identities and ids. A probe that met a row while it was being wiped looks again."""
    index = selection.index
    distances, rows = (selection.distinct if distinct else selection.nearest)(probes, k, exact=exact)
    found = [distances, index.identities(rows), index.column("ids", rows)]
    if not (whole := index.column("marks", rows).all(axis=1)).all():
        marks = np.concatenate([segment.marks for _, segment in index.segments])
        again = _nearest(Selection(index, selection.mask & (marks != 0)), probes[~whole], k, distinct, exact)
        found = [each[:, : again[0].shape[1]] for each in found]
        for each, better in zip(found, again, strict=True):
            each[~whole] = better[:, : each.shape[1]]
    return found
