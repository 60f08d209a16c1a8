"""Candidates that are one matrix. They need no torch."""

from collections.abc import Iterator

import numpy as np

from nearkin.data.splits import some_identities
from nearkin.linear import KISSME, LMNN, WithinClassWhitening
from nearkin.model import Model
from nearkin.training.settings import Budget, Recipe
from nearkin.training.task import Candidate, Task

_LMNN_SHARE, _OPERATIONS_A_SECOND = 0.2, 1e10


def linear_candidates(task: Task, recipe: Recipe, budget: Budget) -> Iterator[Candidate]:
    """The cheapest first."""
    (width,), rows, codes = task.kind.shape, task.fit.rows, task.fit.dataset.codes
    dim, unit_length = recipe.dim or width, task.kind.unit_length
    if dim > width:
        return
    if dim == width:
        yield Candidate("plain", Model(task.kind, dim, unit_length=unit_length))
    lmnn = LMNN(n_components=dim, random_state=recipe.seed)
    affordable = (
        _LMNN_SHARE * budget.seconds * _OPERATIONS_A_SECOND / (lmnn.max_iter * 4 * (width + 32) * (width + 128))
    )
    for name, learner, some in (
        ("whitening", WithinClassWhitening(dim), slice(None)),
        ("kissme", KISSME(dim), slice(None)),
        ("lmnn", lmnn, some_identities(codes, int(np.clip(affordable, 200, 50_000)), each=20)),
    ):
        matrix = learner.fit(rows[some], codes[some]).components_.astype(np.float32)
        if matrix.any():
            yield Candidate(name, Model(task.kind, dim, projection=matrix, unit_length=unit_length))
