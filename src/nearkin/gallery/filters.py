"""Which templates' metadata meets a `where`."""

import math
import unicodedata
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from nearkin.data.records import number_in
from nearkin.errors import NearkinError
from nearkin.gallery.store import Revision, Store
from nearkin.neighbors import Array

_FORMS = 'a value, a list of values, or a range such as {"min": 10, "max": 20}'


class Condition(NamedTuple):
    key: str
    among: frozenset[str | float] | None
    """None for a range."""
    low: float = -math.inf
    high: float = math.inf


def conditions(where: Any) -> tuple[Condition, ...]:
    if where is None:
        return ()
    if not isinstance(where, Mapping) or not all(isinstance(key, str) for key in where):
        raise NearkinError(f"`where` is a dict that gives each key {_FORMS}; got {where!r}.")
    return tuple(_condition(key, wanted) for key, wanted in where.items())


def _condition(key: str, wanted: Any) -> Condition:
    if isinstance(wanted, Mapping):
        bounds = [wanted.get("min", -math.inf), wanted.get("max", math.inf)]
        if wanted and set(wanted) <= {"min", "max"} and all(isinstance(each, Real) and each == each for each in bounds):
            return Condition(key, None, *bounds)
    else:
        values = wanted.tolist() if hasattr(wanted, "tolist") else wanted
        values = values if isinstance(values, list | tuple | set | frozenset | range) else [values]
        if all(isinstance(value, str | Real) for value in values):
            return Condition(key, frozenset(map(_plain, values)))
    raise NearkinError(f"`where` takes {_FORMS} for {key!r}; got {wanted!r}.")


def _plain(value: Any) -> Any:
    if isinstance(value, bool):  # or it would equal 0 or 1
        return str(value).lower()
    if isinstance(value, Integral) and abs(int(value)) >= 10**15:  # an id, which `number_in` leaves as text too
        return str(value)
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


class Column:
    """The values that one key has. The command line gives only text, so "2" and 2 match; "007" and 7 do not."""

    def __init__(self, key: str) -> None:
        self._key, self._first, self._last = key, 0, 0
        self._ids, self._codes, self._numbers = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        self._code_of: dict[str | float, int] = {}

    def matching(self, store: Store, condition: Condition) -> Array:
        """Ids, among which some may have been erased."""
        self._catch_up(store)
        if condition.among is None:
            return self._ids[(self._numbers >= condition.low) & (self._numbers <= condition.high)]
        texts_as_numbers = {number_in(value) for value in condition.among if isinstance(value, str)}
        codes = [self._code_of[value] for value in (*condition.among, *texts_as_numbers) if value in self._code_of]
        numbers = [value for value in condition.among if not isinstance(value, str)]
        return self._ids[np.isin(self._codes, codes) | np.isin(self._numbers, numbers)]

    def is_stale(self, revision: Revision) -> bool:
        return revision.last - self._first > 2 * revision.size + 1_000

    def _catch_up(self, store: Store) -> None:
        found = [
            (id, _plain(value))
            for id, values in store.values(self._key, self._last)
            for value in (values if isinstance(values, list) else [values])
            if isinstance(value, str | int | float)
        ]
        revision = store.revision()
        self._first, self._last = self._first if self._last else revision.last - revision.size, revision.last
        if found:
            ids, values = zip(*found, strict=True)
            number_of = {value: number_in(value) if isinstance(value, str) else value for value in set(values)}
            codes = [self._code_of.setdefault(value, len(self._code_of)) for value in values]
            self._ids, self._codes = np.append(self._ids, ids), np.append(self._codes, codes)
            self._numbers = np.append(self._numbers, np.array([number_of[value] for value in values], float))
