"""The enrolled identities, each as far from a probe as its templates are on average."""

import numpy as np

from nearkin.gallery.results import Candidate
from nearkin.gallery.segment import spans
from nearkin.gallery.selection import Selection
from nearkin.metrics.scoring import identity_distance, identity_distances, spread
from nearkin.neighbors import Array, arg_smallest, closest

_SHORTLIST = 10
_MOST_TEMPLATES = 32


class Roster:
    def __init__(self, selection: Selection) -> None:
        self.selection, self.revision = selection, selection.index.revision.templates

    def __len__(self) -> int:
        return len(self.selection.starts)

    def names(self, numbers: Array) -> Array:
        return self.selection.index.identities(self._firsts(numbers))

    def are_whole(self, numbers: Array) -> bool:
        """Whether no other process has wiped one of their templates, by now."""
        return bool(self.selection.index.column("marks", self._rows(numbers)).all())

    def traits(self, number: int) -> tuple[int, float]:
        """What an identity's threshold depends on: its number of templates, and their spread."""
        count = int(self.selection.counts[number])
        return count, spread(self._vectors(number)) if count > 1 else 0.0

    def candidates(self, probe: Array, k: int) -> tuple[Array, list[Candidate]]:
        """The numbers of the k nearest identities, and the identities, closest first."""
        numbers = self.nearest(probe[None], k)[1]
        exact = np.array([[identity_distance(probe, self._vectors(number)) for number in numbers[0]]])
        (distances,), (numbers,) = closest(exact, numbers, k)
        return numbers, [*map(Candidate, self.names(numbers), distances.tolist())]

    def nearest(self, probes: Array, k: int = 1, but: Array | None = None) -> tuple[Array, Array]:
        """Distances and numbers of each probe's k nearest identities, other than the one that `but` gives for it."""
        selection, k = self.selection, min(k, len(self))

        def best(some: slice, distances: Array, numbers: Array) -> tuple[Array, Array]:
            if but is not None:
                distances[numbers == but[some, None]] = np.inf
            places = arg_smallest(distances, k)
            return closest(np.take_along_axis(distances, places, 1), np.take_along_axis(numbers, places, 1), k)

        # With many templates each, the nearest one says too little about the mean.
        if selection.recall is None or selection.size > _MOST_TEMPLATES * len(self):
            everybody = np.arange(len(self))[None]
            parts = selection.scan(
                probes, lambda some, squared: best(some, identity_distances(squared, selection.counts), everybody)
            )
            distances, numbers = map(np.concatenate, zip(*parts, strict=True))
            return distances, numbers
        distances, rows = selection.distinct(probes, max(k, _SHORTLIST))
        numbers = selection.numbers(selection.index.column("owners", rows))
        for row in np.flatnonzero((selection.counts[numbers] > 1).any(axis=1)):
            gaps = self._vectors(numbers[row]) - probes[row]
            distances[row] = identity_distances(np.vecdot(gaps, gaps)[None], selection.counts[numbers[row]])
        return best(slice(None), distances, numbers)

    def nearest_others(self, numbers: Array) -> tuple[Array, Array]:
        """The first template of each of these identities, as a stranger to all the others."""
        return self.nearest(self.selection.index.column("vectors", self._firsts(numbers)), but=numbers)

    def _firsts(self, numbers: Array) -> Array:
        return self.selection.rows[self.selection.starts[numbers]]

    def _rows(self, numbers: Array | int) -> Array:
        numbers = np.atleast_1d(numbers)
        return self.selection.rows[spans(self.selection.starts[numbers], self.selection.counts[numbers])]

    def _vectors(self, numbers: Array | int) -> Array:
        return self.selection.index.column("vectors", self._rows(numbers))
