"""An open gallery: transactions that know its model, and the cache kept in step with them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nearkin.errors import NearkinError
from nearkin.gallery.binding import Binding, bind, check_same, is_bound
from nearkin.gallery.cache import FOLDER
from nearkin.gallery.filters import Condition
from nearkin.gallery.searching import Searcher
from nearkin.gallery.selection import Selection
from nearkin.gallery.sqlite import SqliteStore
from nearkin.gallery.store import Revision, Store
from nearkin.gallery.upkeep import Upkeep
from nearkin.model import Model


class Handle:
    _binding: Binding

    def __init__(self, path: Path, model: Model | None) -> None:
        self._origin, folder = str(path), path.absolute() / FOLDER
        self.store: Store = SqliteStore(path, create=model is not None)
        self.searcher, self._upkeep = Searcher(self.store, folder), Upkeep(self.store, folder)
        self._last: tuple[object, Binding, Selection] | None = None
        try:
            self._bind(model)
            with suppress(NearkinError):  # a gallery that cannot be written still answers, and hides the expired
                self.expire()
        except BaseException:
            self.close()
            raise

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
            yield erase
            self.store.erase(self.store.expired())
        self._upkeep.wipe(wait=bool(erased))
        self._upkeep.grow()
        with suppress(NearkinError):  # it only saves room
            self.store.compact()

    def expire(self) -> None:
        """Erase what has expired, and finish an erasure that a crash cut short."""
        with self.store.transaction():
            due = self.store.expired()
        if due:
            with self.store.transaction(write=True):
                self.store.erase(due)
        self._upkeep.wipe(wait=False)

    def select(self, where: tuple[Condition, ...] = ()) -> tuple[Binding, Selection]:
        asked, last = (self.store.version(), where), self._last
        if last and last[0] == asked and last[2].index.is_settled():
            return last[1:]
        if self.searcher.index is None:
            self._upkeep.mend()
        with self.reading() as binding:
            selection = self.searcher.select(binding.model.dim, where)
            self._last = asked, binding, selection
        return binding, selection

    def binding(self) -> Binding:
        """Inside a transaction: the model as it is now."""
        binding = self._binding
        if self.store.revision().model != binding.revision:
            self._binding = binding = Binding.read(self.store, self._origin)
        return binding

    def close(self) -> None:
        try:
            self._last = None
            self.searcher.close()
        finally:
            self.store.close()

    def _bind(self, model: Model | None) -> None:
        with self.store.transaction():
            is_new = not is_bound(self.store)
        with self.store.transaction(write=is_new and model is not None):
            if model is not None and not is_bound(self.store):
                bind(self.store, model)
            self._binding = Binding.read(self.store, self._origin)
            if model is not None:
                check_same(self.store, self._binding.model, model, self._origin)
