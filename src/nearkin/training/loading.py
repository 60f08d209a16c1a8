"""Preparing the training data within the budget."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nearkin.data import Dataset, item_name
from nearkin.data.splits import places
from nearkin.kinds import Kind, Prepared
from nearkin.neighbors import cores
from nearkin.training.settings import Budget

log = logging.getLogger(__name__)

_SHARE_OF_BUDGET = 0.4
_FEWEST_ITEMS = 2_000
_ITEMS_A_VISIT = 20
_PROCESSES_FROM_FILES = 4_000


def load(kind: Kind, dataset: Dataset, budget: Budget, meanwhile: Callable[[], object]) -> Prepared:
    """Prepare all items, or as many as leave time to train. `meanwhile` runs while other processes decode."""
    # Identity by identity, a few items at a time, so that whatever is read first is good to train on.
    rng, codes = np.random.default_rng(0), dataset.codes
    order = np.lexsort((rng.permutation(codes.max() + 1)[codes], places(codes, rng) // _ITEMS_A_VISIT))
    items, parts, done = kind.collect(dataset.items), [], 0
    with _workers(items) as spread:
        chunks = kind.chunks(items, order, spread)
        meanwhile()
        until = max(budget.left(_SHARE_OF_BUDGET), budget.left() / 4) + budget.spent()
        for part in chunks:
            parts.append(part)
            done += len(part.kept) + len(part.skipped)
            if budget.spent() > until and _FEWEST_ITEMS <= done < len(dataset):
                log.warning("There was time to read only %s items. Allow more minutes to use all.", f"{done:,}")
                break
    return Prepared.join(parts).most_or_error()


@contextmanager
def _workers(items: Any) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map`. Decoding small files is bound by the interpreter's lock, so many of them get processes."""
    if len(items) < _PROCESSES_FROM_FILES or cores() == 1 or not item_name(items[0]):
        yield map
        return
    # Unlike multiprocessing, loky does not run the user's script again in each worker.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(min(cores(), 8))
    try:
        yield pool.map
    finally:
        pool.shutdown(kill_workers=True)
