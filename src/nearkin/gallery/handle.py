"""An open gallery, whatever its store: transactions that know its model, and searches."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from nearkin.errors import NearkinError
from nearkin.gallery.binding import Binding, bind, check_same, is_bound
from nearkin.gallery.filters import Condition
from nearkin.gallery.identifying import Roster
from nearkin.gallery.results import Neighbors
from nearkin.gallery.store import Revision, Store
from nearkin.model import Model
from nearkin.neighbors import Array


class Query(NamedTuple):
    probes: Callable[[Model], Array]
    """It gets the model as it is when the search runs."""
    k: int
    where: tuple[Condition, ...] = ()
    distinct: bool = False
    exact: bool = False


class Handle(ABC):
    _binding: Binding

    def __init__(self, store: Store, model: Model | None) -> None:
        self.store = store
        self._results: WeakSet[Neighbors] = WeakSet()
        self._results_lock = threading.Lock()
        try:
            self._bind(model)
            with suppress(NearkinError):  # a gallery that cannot be written still answers, and hides the expired
                self.expire(wait=False)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def roster(self) -> tuple[Binding, Roster]: ...

    @abstractmethod
    def _nearest(self, query: Query) -> list[Array]:
        """Distances, identities and ids."""

    @abstractmethod
    def written(self, *, erased: bool) -> None:
        """Follow a write with the index. `erased` says that the write's caller waits for an erasure."""

    def search(self, query: Query) -> Neighbors:
        distances, identities, ids = self._nearest(query)
        found = Neighbors(identities, distances, lambda column: self._details(ids, column))
        with self._results_lock:
            self._results.add(found)
        return found

    @contextmanager
    def reading(self) -> Iterator[Binding]:
        with self.store.transaction():
            yield self.binding()

    @contextmanager
    def writing(
        self, *, of: Model | None = None, unchanged_since: Revision | None = None
    ) -> Iterator[Callable[[Sequence[int]], None]]:
        """It gives the way to erase. `of` is the model that made the vectors to be written."""
        erased: list[int] = []

        def erase(ids: Sequence[int]) -> None:
            erased.extend(ids)
            self.store.erase(ids)

        with self.store.transaction(write=True):
            if of is not None and of.fingerprint != self.binding().model.fingerprint:
                raise NearkinError("The gallery was rebuilt meanwhile, so nothing was changed. Try again.")
            if unchanged_since not in (None, self.store.revision()):
                raise NearkinError("The gallery was written to meanwhile, so nothing was changed. Try again.")
            self.store.erase(self.store.expired())
            yield erase
        self.written(erased=bool(erased))

    def expire(self, *, wait: bool = True) -> None:
        with self.store.transaction():
            due = self.store.expired()
        if due:
            with self.store.transaction(write=True, wait=wait):
                self.store.erase(due)

    def binding(self) -> Binding:
        """Inside a transaction: the model as it is now."""
        binding = self._binding
        if self.store.revision().model != binding.revision:
            self._binding = binding = Binding.read(self.store)
        return binding

    def close(self) -> None:
        """Results that are still in use get their names and metadata while that is possible."""
        with self._results_lock:
            results, self._results = [*self._results], WeakSet()
        try:
            for found in results:
                found.load()
        finally:
            self.store.close()

    def _details(self, ids: Array, column: str) -> list[Any]:
        with self.store.transaction():
            values = self.store.details(np.unique(ids).tolist(), column)
        return [values.get(id) for id in ids.ravel().tolist()]

    def _bind(self, model: Model | None) -> None:
        with self.store.transaction():
            is_new = not is_bound(self.store)
        with self.store.transaction(write=is_new and model is not None):
            if model is not None and not is_bound(self.store):
                bind(self.store, model)
            self._binding = Binding.read(self.store)
            if model is not None:
                check_same(self.store, self._binding.model, model)
