"""Nearest neighbours from a scan of the codes in a few cells, put in order by their exact distances.

A query first looks into its nearest cells. The distance of its k-th find then says how far to look, and the
places that its best finds had among the codes say whether to take more of those. So the effort follows the
query: more for a large k, a filter, or a region that the cells fit badly.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.gallery.cells import NO_CELL, Cells, members, on_one_core, padded, quantizer
from nearkin.neighbors import Array, PointsInPlace, closest, root, slices

K = 10
"""Recall is stated for this many neighbours, and no search looks for fewer."""
AIM = 0.99

_FIRST_CELLS = 4
_LEAST_REACH = 0.3
_DEEPEST = 1_000
_QUERIES = 500
_ENTRIES = 500_000


def is_worth_an_index(count: int, dim: int) -> bool:
    """Below this, an exact search of one query takes no longer than the steps of an approximate one."""
    return count >= max(5_000, 4_000_000 // (dim + 32))


class Tuning(NamedTuple):
    reach: float
    """How far beyond the nearest cell to look, as a share of the k-th find's distance. All are squared."""
    depth: float
    """How many codes to take at first, for each neighbour."""
    recall: float | None = None


class Approximate:
    """It never changes, so threads may share it."""

    def __init__(self, cells: Cells, vectors: Array, tuning: Tuning) -> None:
        import faiss

        self.tuning, self._vectors, self._centres = tuning, vectors, cells.points()
        count, coder = len(cells.centres), quantizer(cells.codebook)
        self._unused = faiss.IndexFlatL2(coder.d)  # faiss wants to choose cells itself, and is never asked to
        plain: Any = faiss.IndexIVFPQ(self._unused, coder.d, count, coder.M, 4)
        plain.pq, plain.by_residual, plain.is_trained = coder, False, True
        for cell, places in members(cells.homes.ravel(), range(count)):
            rows = places // 2
            codes = cells.codes.take(rows, axis=0)
            plain.ntotal += len(rows)
            plain.invlists.add_entries(cell, len(rows), faiss.swig_ptr(rows), faiss.swig_ptr(codes))
        self._codes: Any = faiss.IndexIVFPQFastScan(plain)
        self._codes.orig_invlists = None

    @classmethod
    def tuned(cls, cells: Cells, vectors: Array, trial: "Trial") -> Self | None:
        """None where no setting finds enough of the true neighbours."""
        depth = 3 * max(2, cells.codebook.shape[2]) * (1 + float(np.mean(cells.homes[:, 1] != NO_CELL)))
        index = cls(cells, vectors, Tuning(0, depth))
        at_first = trial.distances(index)[:, -1:] ** 2 + 1e-12
        squared = index._centres.squared_distances(trial.queries)
        beyond = np.column_stack([squared - squared.min(axis=1, keepdims=True), np.full(len(squared), np.inf)])
        homes = np.minimum(cells.homes[trial.found], len(cells.centres))
        needed = beyond[np.arange(len(homes))[:, None, None], homes].min(axis=2) / at_first
        reach = max(_LEAST_REACH, float(np.quantile(needed, 1 - 0.7 * (1 - AIM), method="higher")))
        for _ in range(6):
            index.tuning = Tuning(reach, depth)
            if (recall := trial.recall(index)) >= AIM:
                index.tuning = Tuning(reach, depth, round(recall, 4))
                return index
            reach, depth = 1.1 * reach, 1.3 * depth
        return None

    def nearest(self, queries: Array, k: int, allowed: "Allowed | None" = None) -> tuple[Array, Array]:
        """As `Points.nearest`. Where the codes cannot settle a query, all its distances are infinite."""
        wanted = max(k, K)
        parts = self._centres.scan(queries, lambda rows, squared: self._settle(queries[rows], squared, wanted, allowed))
        distances, found = (np.concatenate(each)[:, :k] for each in zip(*parts, strict=True))
        return root(distances), found

    def _settle(self, queries: Array, to_cells: Array, k: int, allowed: "Allowed | None") -> tuple[Array, Array]:
        squared, found = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        unsure, depth = np.empty(len(queries), bool), math.ceil(self.tuning.depth * k)

        def look(pending: Array, cells: Array) -> None:
            for some in slices(len(pending), 1 + _ENTRIES // depth):
                rows = pending[some]
                scanned = self._scan(faiss, queries[rows], cells[some], depth, allowed)
                squared[rows], found[rows], unsure[rows] = self._order(faiss, queries[rows], scanned, k)

        first = min(to_cells.shape[1], math.ceil(_FIRST_CELLS * k / K / (allowed.share if allowed else 1)))
        with on_one_core() as faiss:
            near, cells = faiss.kmin(to_cells, first)
            look(np.arange(len(queries)), cells)
            limit = np.maximum(np.maximum(near[:, -1], squared[:, -1]), near[:, 0] + self.tuning.reach * squared[:, -1])
            within = to_cells <= limit[:, None]
            if len(pending := np.flatnonzero(within.sum(axis=1) > first)):
                look(pending, _columns(within[pending]))
            while len(pending := np.flatnonzero(unsure)) and (depth := 4 * depth) <= _DEEPEST * k:
                look(pending, _columns(within[pending]))
        squared[unsure] = np.inf
        return squared, found

    def _scan(self, faiss: Any, queries: Array, cells: Array, depth: int, allowed: "Allowed | None") -> Array:
        """The rows of the best codes, best first, then -1. A row may come twice, from its two cells."""
        queries, cells, pointer = padded(queries, self._codes.d), np.ascontiguousarray(cells), faiss.swig_ptr
        options = faiss.SearchParametersIVF(nprobe=cells.shape[1], sel=allowed and allowed.selector)
        unused, rows = np.zeros(cells.shape, np.float32), np.empty((len(queries), depth), np.int64)
        estimates = np.empty(rows.shape, np.float32)
        self._codes.search_preassigned_c(
            len(queries), pointer(queries), depth, *map(pointer, (cells, unused, estimates, rows)), False, options
        )
        return rows

    def _order(self, faiss: Any, queries: Array, scanned: Array, k: int) -> tuple[Array, Array, Array]:
        """The best k by exact squared distance, and whether one of them was so late that more may follow."""
        depth, shift = scanned.shape[1], scanned.shape[1].bit_length()
        both = np.sort((scanned << shift) + np.arange(depth), axis=1)
        rows, squared = both >> shift, np.full(scanned.shape, np.inf, np.float32)
        rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
        arrays = (squared, np.ascontiguousarray(queries), self._vectors, rows)
        faiss.fvec_L2sqr_by_idx(*map(faiss.swig_ptr, arrays), queries.shape[1], *rows.shape)
        squared, places = faiss.kmin(squared, k)
        both = both[np.arange(len(both))[:, None], places]
        late = ((both & (2**shift - 1)) > 0.75 * depth) & (squared < 0.9999 * squared[:, -1:])
        return np.where(places < 0, np.inf, squared), both >> shift, late.any(axis=1) & (scanned[:, -1] >= 0)


class Allowed:
    """A mask of rows, as faiss takes it."""

    def __init__(self, mask: Array) -> None:
        import faiss

        self.share, self._bits = float(np.count_nonzero(mask) / len(mask)), np.packbits(mask, bitorder="little")
        self.selector = faiss.IDSelectorBitmap(len(self._bits), faiss.swig_ptr(self._bits))


class Trial(NamedTuple):
    """Some of the vectors as queries, each with its K true neighbours among the others."""

    rows: Array
    queries: Array
    found: Array
    farthest: Array
    living: Array

    @classmethod
    def of(cls, vectors: Array, living: Array, start: int = 0) -> Self:
        """Drawn from the living rows from `start` on."""
        among = start + np.flatnonzero(living[start:])
        rows = np.random.default_rng(1).choice(among, min(_QUERIES, len(among)), replace=False)
        distances, found = _others(rows, *PointsInPlace(vectors).only(living).nearest(vectors[rows], K + 1))
        return cls(rows, vectors[rows], found, distances[:, -1:], living)

    def distances(self, index: Approximate) -> Array:
        allowed = None if self.living.all() else Allowed(self.living)
        return _others(self.rows, *index.nearest(self.queries, K + 1, allowed))[0]

    def recall(self, index: Approximate) -> float:
        """A find counts if it is as near as the true K-th, and so does what the codes leave to an exact search."""
        distances = self.distances(index)
        return float(np.mean((distances <= self.farthest * (1 + 1e-5)) | np.isinf(distances)))


def _others(rows: Array, distances: Array, found: Array) -> tuple[Array, Array]:
    return closest(np.where(found == rows[:, None], np.inf, distances), found, K)


def _columns(mask: Array) -> Array:
    """Each row's columns that are set, then -1."""
    counts = np.count_nonzero(mask, axis=1)
    columns = np.full((len(mask), counts.max()), -1)
    columns[np.arange(columns.shape[1]) < counts[:, None]] = np.flatnonzero(mask) % mask.shape[1]
    return columns
