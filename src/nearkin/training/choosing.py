"""The kind and the split that suit the data."""

import logging

import numpy as np

from nearkin import kinds
from nearkin.data import Dataset, Rows, take
from nearkin.data.splits import FEWEST_IDENTITIES
from nearkin.errors import NearkinError
from nearkin.kinds import Kind
from nearkin.kinds.drawing import Drawing, is_drawing
from nearkin.kinds.table import Table
from nearkin.kinds.vector import Vector
from nearkin.metrics.inputs import as_vectors

log = logging.getLogger(__name__)

_ENOUGH_IDENTITIES = 20


def possible_split(dataset: Dataset, split: str) -> str:
    if dataset.identities < 2:
        raise NearkinError(
            f"All items have one identity, {dataset.labels[0]!r}, so there is nothing to tell apart. "
            "Give several: in a folder, each identity is one subfolder."
        )
    if split == "identity" and dataset.identities < FEWEST_IDENTITIES:
        log.warning("Too few identities to hold any out: the error rates will cover these identities only.")
        return "sample"
    if split == "identity" and dataset.identities < _ENOUGH_IDENTITIES:
        log.warning(
            "%d identities are too few to give a default threshold for new ones. "
            "If new items will be of these same identities, train with --split sample.",
            dataset.identities,
        )
    return split


def fitted_kind(name: str | None, dataset: Dataset) -> Kind:
    """The kind, with what its preparation learns from the training items."""
    items = dataset.items
    is_table = isinstance(items, Rows) or (isinstance(items, np.ndarray) and items.ndim == 2)
    wanted = kinds.kind_class(name) if name is not None else Table if is_table else Drawing
    if wanted is Vector:
        return Vector(as_vectors(items).shape[1])
    if (wanted is Table) != is_table:
        raise NearkinError(
            f"The kind {name!r} does not fit this data, which is {'a' if is_table else 'no'} table of features."
        )
    if wanted is Table:
        return Table.fitted(items, dataset.codes)
    if wanted is not Drawing:
        raise NearkinError(f"`train` has no network for the kind {name!r}. Bring your own with `nearkin import`.")
    some = take(Drawing().collect(items), np.unique(np.linspace(0, len(dataset) - 1, 32).astype(int)))
    if name is None and 2 * sum(map(is_drawing, some)) <= len(some):
        raise NearkinError(
            "These items do not look like images of ink on paper. If they are, say so with --kind drawing."
        )
    return Drawing.fitted(some)
