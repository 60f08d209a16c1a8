"""A data set with its vectors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.data import Dataset, Skipped
from nearkin.metrics.skilled import Forged
from nearkin.neighbors import Array


class Embedded(NamedTuple):
    """The usable items of a data set, with their vectors."""

    dataset: Dataset
    vectors: Array
    digests: Array
    skipped: list[Skipped]
    forgeries: "Embedded | None" = None

    def take(self, kept: Array) -> "Embedded":
        return self._replace(dataset=self.dataset.take(kept), vectors=self.vectors[kept], digests=self.digests[kept])

    def parted(self) -> "Embedded":
        """Of a mixed data set: the genuine items, with the forgeries beside them."""
        forged = self.dataset.forged
        if forged is None:
            return self
        plain = self._replace(dataset=replace(self.dataset, forged=None))
        genuine, forgeries = (plain.take(np.flatnonzero(side)) for side in (~forged, forged))
        is_forged = not set(genuine.dataset.labels).isdisjoint(forgeries.dataset.labels)
        return genuine._replace(forgeries=forgeries if is_forged else None)

    @property
    def forged(self) -> Forged | None:
        forgeries = self.forgeries
        return forgeries and Forged(self.vectors, self.dataset.labels, forgeries.vectors, forgeries.dataset.labels)
