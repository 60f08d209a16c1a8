"""Nearest neighbours from a scan of the codes in a few cells, put in order by their exact distances.

A query first looks into its nearest cells. The distance of its k-th find then says how far to look, and the
exact distances of the last codes say whether to take more of those. So the effort follows the
query: more for a large k, a filter, or a region that the cells fit badly.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.gallery.cells import NO_CELL, Cells, dealt, members, on_one_core, quantizer
from nearkin.neighbors import Array, PointsInPlace, closest, pop_smallest, root, slices

K = 10
"""Recall is stated for this many neighbours, and no search looks for fewer."""
AIM = 0.99

_FIRST_CELLS = 6
_DISCOUNT = 0.25
_LEAST_REACH = 0.3
_UNTUNED_REACH = 0.8  # for a filter or a large k, whose neighbours lie farther out than those of the trial
_FIRST_GUESS = 0.9
_MARGIN = 0.001
_CLEARLY = 1.75  # standard deviations
_FAR = 1e36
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
        self._copies = 1 + float(np.mean(cells.homes[:, 1] != NO_CELL))
        self._order_of_dims = np.array(cells.dims)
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
        """With the least effort that finds enough of the true neighbours. None where no effort does."""
        index = cls(cells, vectors, Tuning(_LEAST_REACH, 0))
        squared = index._centres.squared_distances(trial.queries)
        places = squared.argsort(axis=1).argsort(axis=1)
        beyond = (squared - squared.min(axis=1, keepdims=True)) / _discounts(_FIRST_CELLS, len(cells.centres))[places]
        beyond = np.column_stack([np.where(places < _FIRST_CELLS, 0, beyond), np.full(len(squared), np.inf)])
        homes = np.minimum(cells.homes[trial.found], len(cells.centres))
        needed = beyond[np.arange(len(homes))[:, None, None], homes].min(axis=2) / (trial.farthest**2 + 1e-12)
        reach = max(_LEAST_REACH, _FIRST_GUESS * float(np.quantile(needed, AIM, method="higher")))
        depth = 3 * max(2, cells.codebook.shape[2]) * index._copies
        for step in range(12):
            index.tuning = Tuning(reach, depth)
            if (recall := trial.recall(index)) >= AIM + _MARGIN:
                index.tuning = Tuning(reach, depth, round(recall, 4))
                return index
            reach, depth = reach * (1.06 + 0.02 * step), depth * (1.06 + 0.02 * step)
        return None

    def nearest(self, queries: Array, k: int, allowed: "Allowed | None" = None) -> tuple[Array, Array]:
        """As `Points.nearest`. Where the codes cannot settle a query, all its distances are infinite."""
        wanted = max(k, K)
        parts = self._centres.scan(queries, lambda rows, squared: self._settle(queries[rows], squared, wanted, allowed))
        distances, found = (np.concatenate(each)[:, :k] for each in zip(*parts, strict=True))
        return root(distances), found

    def _settle(self, queries: Array, to_cells: Array, k: int, allowed: "Allowed | None") -> tuple[Array, Array]:
        squared, found = np.full((len(queries), k), np.inf, np.float32), np.zeros((len(queries), k), np.int64)
        pending, depth = np.arange(len(queries)), math.ceil(self.tuning.depth * k)
        with on_one_core() as faiss:
            while len(pending) and depth <= _DEEPEST * k:
                unsettled = []
                for some in slices(len(pending), 1 + _ENTRIES // depth):
                    rows = pending[some]
                    best = self._best_codes(faiss, queries[rows], to_cells[rows], k, depth, allowed)
                    squared[rows], found[rows], unsure = self._order(faiss, queries[rows], best, k)
                    unsettled.append(rows[unsure])
                pending, depth = np.concatenate(unsettled), 4 * depth
        squared[pending] = np.inf
        return squared, found

    def _best_codes(
        self, faiss: Any, queries: Array, to_cells: Array, k: int, depth: int, allowed: "Allowed | None"
    ) -> Array:
        """Their rows, best first, then -1. A row may come twice, from its two cells. `to_cells` is overwritten."""
        queries, kth = dealt(queries, self._order_of_dims), math.ceil(self._copies * k) - 1
        first = min(to_cells.shape[1], math.ceil(_FIRST_CELLS * k / K / (allowed.share if allowed else 1)))
        near, cells = pop_smallest(to_cells, first)
        estimates, rows = self._scan(faiss, queries, cells, depth, allowed)
        # A centre that is nearer than the k-th find is always in reach.
        nearest, farthest = near[:, :1], np.minimum(estimates[:, kth, None], _FAR)
        reach: Any = self.tuning.reach if first < 2 * _FIRST_CELLS else max(self.tuning.reach, _UNTUNED_REACH)
        limit = np.maximum(nearest + reach * farthest, farthest)
        if len(wider := (to_cells.min(axis=1, keepdims=True) <= limit).nonzero()[0]):
            to_cells, nearest, farthest = to_cells[wider], nearest[wider], farthest[wider]
            reach = reach * _discounts(first, to_cells.shape[1])[first:]
            ranked = np.sort(to_cells, axis=1)[:, : len(reach)]
            taken = np.count_nonzero(ranked <= np.maximum(nearest + reach * farthest, farthest), axis=1)
            cells = _columns(to_cells <= ranked[np.arange(len(taken)), np.maximum(taken, 1) - 1, None])
            more, others = self._scan(faiss, queries[wider], cells, depth, allowed)
            _, rows[wider] = closest(np.hstack([estimates[wider], more]), np.hstack([rows[wider], others]), depth)
        return rows

    def _scan(
        self, faiss: Any, queries: Array, cells: Array, depth: int, allowed: "Allowed | None"
    ) -> tuple[Array, Array]:
        """The best codes in these cells: their squared distances, and their rows."""
        options = faiss.SearchParametersIVF()
        options.nprobe = cells.shape[1]
        if allowed:
            options.sel = allowed.selector
        estimates, rows = np.empty((len(queries), depth), np.float32), np.empty((len(queries), depth), np.int64)
        unused = np.zeros(cells.shape, np.float32)
        self._codes.search_preassigned_c(
            len(queries),
            faiss.swig_ptr(queries),
            depth,
            *map(faiss.swig_ptr, (cells, unused, estimates, rows)),
            False,
            options,
        )
        return estimates, rows

    def _order(self, faiss: Any, queries: Array, best: Array, k: int) -> tuple[Array, Array, Array]:
        """The best k by exact squared distance, and whether better ones may lie beyond these codes."""
        depth, shift = best.shape[1], best.shape[1].bit_length()
        both = np.sort((best << shift) + np.arange(depth), axis=1)
        rows, squared = both >> shift, np.full(best.shape, np.inf, np.float32)
        rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
        arrays = (squared, queries, self._vectors, rows)
        faiss.fvec_L2sqr_by_idx(*map(faiss.swig_ptr, arrays), queries.shape[1], *rows.shape)
        order = np.arange(len(rows))[:, None], squared.argsort(axis=1)[:, :k]
        nearest = squared[order]
        # The codes that were left out are like the last that were taken, which must be clearly too far.
        last = (rows >= 0) & (both & (2**shift - 1) >= 2 * depth // 3)
        gaps = np.subtract(squared, nearest[:, -1:], out=np.zeros(best.shape), where=last)
        unsure = gaps.sum(axis=1) ** 2 < _CLEARLY**2 / (1 + _CLEARLY**2) * last.sum(axis=1) * np.vecdot(gaps, gaps)
        return nearest, rows[order], (unsure | (nearest[:, -1] == np.inf)) & (best[:, -1] >= 0)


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

    def recall(self, index: Approximate) -> float:
        """A find counts if it is as near as the true K-th, and so does what the codes leave to an exact search."""
        allowed = None if self.living.all() else Allowed(self.living)
        distances, _ = _others(self.rows, *index.nearest(self.queries, K + 1, allowed))
        return float(np.mean((distances <= self.farthest * (1 + 1e-5)) | np.isinf(distances)))


def indexed(vectors: Array) -> tuple[Cells, Tuning] | None:
    """None where an exact search is needed to reach the aim."""
    cells = Cells.fitted(vectors)
    index = Approximate.tuned(cells, vectors, Trial.of(vectors, np.ones(len(vectors), bool)))
    return (cells, index.tuning) if index else None


@lru_cache(64)
def _discounts(first: int, cells: int) -> Array:
    """How the reach shrinks from cell to cell. Without it, a few hopeless queries would take most of the time."""
    return (np.maximum(np.arange(cells) / first, 1) ** -_DISCOUNT).astype(np.float32)


def _others(rows: Array, distances: Array, found: Array) -> tuple[Array, Array]:
    return closest(np.where(found == rows[:, None], np.inf, distances), found, K)


def _columns(mask: Array) -> Array:
    """Each row's columns that are set, then -1."""
    counts = np.count_nonzero(mask, axis=1)
    columns = np.full((len(mask), counts.max()), -1)
    columns[np.arange(columns.shape[1]) < counts[:, None]] = np.flatnonzero(mask) % mask.shape[1]
    return columns
