"""Nearest templates by SQL."""

import time
from typing import Any, NamedTuple

from nearkin.gallery.filters import Condition
from nearkin.gallery.postgres.connections import Connections, Sent
from nearkin.gallery.postgres.store import LIVING, code
from nearkin.gallery.store import DEPTHS, pack
from nearkin.neighbors import Array

_IN_RANGE = "EXISTS (SELECT FROM unnest(number_keys, numbers) n (k, v) WHERE k = %s AND v BETWEEN %s AND %s)"


class Hit(NamedTuple):
    distance: float
    identity: str
    id: int


class Finder(NamedTuple):
    connections: Connections
    model: int
    """The revision of the model that made the probes. Under any other, nothing is found."""
    effort: int | None
    """None compares with every template."""
    where: tuple[Condition, ...] = ()

    def nearest(self, probes: Array, k: int) -> list[list[Hit]]:
        found = self.through_index(probes, k) if self.effort else [[] for _ in probes]
        # An iterative scan gives up after a while, so a rare filter may leave it short.
        if short := [row for row, hits in enumerate(found) if len(hits) < k]:
            for row, hits in zip(
                short, self._run("{all} ORDER BY 1 LIMIT %s", "vector", probes[short], k), strict=True
            ):
                found[row] = hits
        return found

    def distinct(self, probes: Array, k: int) -> list[list[Hit]]:
        found: list[list[Hit]] = [[] for _ in probes]
        for depth in (*(DEPTHS if self.effort else ()), None):
            if not (short := [row for row, hits in enumerate(found) if len(hits) < k]):
                break
            each_once = "SELECT DISTINCT ON (identity) * FROM ({all}) t ORDER BY identity, distance"
            parts = (
                self.through_index(probes[short], depth * k)
                if depth
                else self._run(f"SELECT * FROM ({each_once}) t ORDER BY 1 LIMIT %s", "vector", probes[short], k)
            )
            for row, hits in zip(short, parts, strict=True):
                found[row] = sorted({hit.identity: hit for hit in reversed(hits)}.values())[:k]
        return found

    def by_mean(self, probes: Array, k: int) -> list[list[Hit]]:
        """The identities that are nearest on average, among all."""
        means = "SELECT avg(distance), identity, 0 FROM ({all}) t GROUP BY identity ORDER BY 1 LIMIT %s"
        return self._run(means, "vector", probes, k)

    def through_index(self, probes: Array, k: int) -> list[list[Hit]]:
        # The index is on this cast, so only the cast finds it.
        return self._run("{all} ORDER BY 1 LIMIT %s", f"vector::vector({probes.shape[1]})", probes, k)

    def _run(self, query: str, vector: str, probes: Array, k: int) -> list[list[Hit]]:
        conditions: list[str] = [LIVING]
        values: list[Any] = [time.time()]
        for each in self.where:
            if each.among is None:
                conditions.append(_IN_RANGE)
                values += [code(each.key), each.low, each.high]
            else:
                conditions.append("terms && %s::bigint[]")
                values.append([code(each.key, term) for term in each.among])
        # The subquery on the model runs once, before any distance, so vectors of two lengths never meet.
        conditions.append("(SELECT model FROM revision) = %s")
        every = (
            f"SELECT {vector} <-> %b::vector AS distance, identity, id FROM templates WHERE {' AND '.join(conditions)}"
        )
        statement, values, found = query.format(all=every), [*values, self.model, min(k, 2**62)], []
        for probe in probes:
            given = [Sent(pack(probe)), *values]
            # How rare a filter is decides the plan, so that plan must not be kept.
            with self.connections.begun(statement, given, effort=self.effort or 0, prepare=not self.where) as cursor:
                found.append([*map(Hit._make, cursor.fetchall())])
        return found
