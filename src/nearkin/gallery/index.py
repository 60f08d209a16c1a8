"""A gallery's templates in memory, searched exactly."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.gallery.results import Candidate, Neighbors
from nearkin.gallery.store import Template
from nearkin.metrics.scoring import identity_distance, identity_distances, spread
from nearkin.neighbors import Array, Points, arg_smallest


def unpack(vectors: Sequence[bytes], dim: int) -> Array:
    return np.frombuffer(b"".join(vectors), "<f4").reshape(-1, dim)


def pack(vectors: Array) -> bytes:
    return vectors.astype("<f4", copy=False).tobytes()


class Index:
    """One revision of the templates. Identities are numbered in the order of `identities`."""

    def __init__(self, templates: list[Template], dim: int, revision: int) -> None:
        self.templates, self.revision = templates, revision
        self.vectors = unpack([template.vector for template in templates], dim)
        counts = Counter(template.identity for template in templates)
        self.identities = list(counts)
        self.counts = np.array(list(counts.values()), np.intp)
        self._starts = np.cumsum(self.counts) - self.counts

    def __len__(self) -> int:
        return len(self.identities)

    def vectors_of(self, number: int) -> Array:
        return self.vectors[self._starts[number] :][: self.counts[number]]

    def traits(self, number: int) -> tuple[int, float]:
        """What an identity's threshold depends on: its number of templates, and their spread."""
        return int(self.counts[number]), spread(self.vectors_of(number))

    def search(self, probes: Array, k: int) -> Neighbors:
        if self.templates and len(probes):
            distances, found = self._points.nearest(probes, k)
        else:
            distances, found = np.empty((len(probes), 0), np.float32), np.empty((len(probes), 0), np.intp)
        hits = [self.templates[row] for row in found.ravel().tolist()]
        columns: list[list[Any]] = [
            [hit.identity for hit in hits],
            [hit.name for hit in hits],
            [{} if hit.metadata == "{}" else json.loads(hit.metadata) for hit in hits],
        ]
        identities, names, metadata = (np.array(column, object).reshape(found.shape) for column in columns)
        return Neighbors(identities, distances, names, metadata)

    def candidates(self, probe: Array, k: int) -> list[tuple[int, Candidate]]:
        """The k nearest identities with their numbers, closest first."""
        distances = identity_distances(self._points.squared_distances(probe[None]), self.counts)
        numbers = arg_smallest(distances, min(k, len(self)))[0].tolist()
        exact = sorted((identity_distance(probe, self.vectors_of(number)), number) for number in numbers)
        return [(number, Candidate(self.identities[number], distance)) for distance, number in exact]

    def nearest_identities(self, probes: Array, but: Array | None = None) -> tuple[Array, Array]:
        """Each probe's nearest identity, other than the one that `but` gives for it, and the distance."""

        def visit(rows: slice, squared: Array) -> tuple[Array, Array]:
            distances = identity_distances(squared, self.counts)
            if but is not None:
                distances[np.arange(len(distances)), but[rows]] = np.inf
            return distances.argmin(axis=1), distances.min(axis=1)

        numbers, distances = zip(*self._points.scan(probes, visit), strict=True)
        return np.concatenate(numbers), np.concatenate(distances)

    def nearest_others(self, numbers: Array) -> tuple[Array, Array]:
        """The first template of each of these identities, as a stranger to all the others."""
        return self.nearest_identities(self.vectors[self._starts[numbers]], but=numbers)

    @cached_property
    def _points(self) -> Points:
        return Points(self.vectors)
