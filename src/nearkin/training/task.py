"""Prepared data in its two parts, and the score that candidates compete on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearkin import metrics
from nearkin.data import Dataset
from nearkin.data.splits import some_identities
from nearkin.errors import NearkinError
from nearkin.kinds import Kind
from nearkin.model import Model
from nearkin.model.seen import digests, marks, name_digests
from nearkin.neighbors import Array


class Part(NamedTuple):
    dataset: Dataset
    rows: Array

    def take(self, indices: Array) -> "Part":
        return Part(self.dataset.take(indices), self.rows[indices])


class Candidate(NamedTuple):
    name: str
    model: Model
    details: dict[str, Any]
    """What the model's card says of its training."""


@dataclass(frozen=True)
class Task:
    kind: Kind
    fit: Part
    held: Part
    split: str
    seconds: float

    def __post_init__(self) -> None:
        for part in (self.fit, self.held):
            if part.dataset.identities < 2 or part.dataset.identities == len(part.dataset):
                raise NearkinError(
                    "Too few usable items are left to train on some and test on others. "
                    "Mend the skipped files, or add identities with two or more items."
                )

    @cached_property
    def scored(self) -> Part:
        """The held-out items that are embedded for each score: few enough to do so often."""
        dataset = self.held.dataset
        return self.held.take(some_identities(dataset.codes, int(np.clip(10 * self.seconds, 1000, 4000)), each=6))

    @cached_property
    def seen(self) -> Array:
        labels = self.fit.dataset.labels
        names = name_digests(set(labels) if self.split == "sample" else ())
        return np.union1d(marks(self.kind, digests(self.fit.rows), labels), names)

    def score(self, vectors: Array) -> float:
        """MAP@R of the vectors of `scored`."""
        return metrics.evaluate(vectors, self.scored.dataset.codes).map_at_r

    def score_model(self, model: Model) -> float:
        return self.score(model.encode(self.scored.rows))


def is_collapsed(vectors: Array) -> bool:
    """Whether unit vectors have fallen onto one point, or are no numbers any more."""
    return not np.linalg.norm(vectors.std(axis=0)) > 0.01
