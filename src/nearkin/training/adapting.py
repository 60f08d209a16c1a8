"""The candidates on a base: frozen, whitened, under a head, and fine-tuned."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.errors import CollapseError, MissingExtraError
from nearkin.model.head import Head
from nearkin.pretrained.bases import Base
from nearkin.training.blending import beside_own_vector, variance_ratio
from nearkin.training.features import Features, first_outputs
from nearkin.training.settings import Budget, Place, Recipe
from nearkin.training.task import Candidate, Task

log = logging.getLogger(__name__)

_SHRINKAGES = (0.7, 0.2, 0.03)
# Less shrinkage fits the known identities better, and cost later ones up to 4 points of MAP@R on banking77.
_SHRINKAGES_BESIDE_OWN = (0.7, 0.2)
_LONGEST, _SHORT_WHEN_JUDGED = 512, 64
_LONGEST_WITH_FORGERIES = 256
_HEAD_INPUTS, _HEAD_SHRINKAGE = 256, 0.2
_LEAST_HEAD_SECONDS, _LEAST_TUNING_SECONDS = 8, 20


class Start(NamedTuple):
    base: Base
    features: Features
    seconds: float
    """What exporting the base and embedding the items took. A fine-tuned network needs both again."""


def adapted_candidates(
    task: Task, start: Start, recipe: Recipe, budget: Budget, place: Place
) -> Iterator[list[Candidate]]:
    """The variants of each rung, the cheapest rung first."""
    base, features, again = start
    frozen = features.candidate("frozen", base.own_vector)
    yield [frozen]
    # A sample split cannot score identities that are added later, so the base's own vector is kept for them.
    ratio = None
    if task.split == "sample" and not (task.is_judged or recipe.dim or features.has_forgeries):
        ratio = variance_ratio(task.fit.dataset.identities, task.score(frozen.embed(task.scored)).overall)
    began = time.monotonic()
    yield [*_whitened("whitening", task, features, recipe, base.dim, ratio, {})]
    again += time.monotonic() - began

    try:
        from nearkin.training.deep.tuning import fine_tune, train_head
    except MissingExtraError as error:
        log.info("No head and no fine-tuning are among the candidates. %s", error)
        return
    if recipe.needs_network or (recipe.dim or 0) > features.model.dim or budget.left() > _LEAST_HEAD_SECONDS:
        try:
            whitening = features.whitening(_HEAD_SHRINKAGE, min(_HEAD_INPUTS, features.model.dim))
            layers, details = train_head(task, features, whitening, recipe, budget)
            if ratio:
                layers = beside_own_vector(layers, features, base.dim, ratio)
            yield [features.candidate("head", layers, details)]
        except CollapseError:
            log.info("The head collapsed, and is no candidate.")

    if base.network is None:
        return
    resuming = place.resume and place.checkpoint.exists()
    if budget.left() - again < max(_LEAST_TUNING_SECONDS, again / 2) and not resuming:
        log.info(
            "There is no time to fine-tune. It would start at about %.0f minutes.",
            (budget.spent() + 2 * again) / 60 + 0.5,
        )
        return
    try:
        details, seen = fine_tune(
            task, base.network, features.of(task.fit)[:, : base.dim], recipe, budget, place, again
        )
    except CollapseError:
        log.info("Fine-tuning collapsed, and is no candidate.")
        return
    model, vectors = replace(base.network.to_model(stages=True), seen=seen), np.empty_like(features.vectors)
    for part in (task.fit, task.held):
        vectors[part.places] = model.encode(part.rows)
    tuned = Features(model, vectors, task.fit)
    whitened = _whitened("fine-tuning", task, tuned, recipe, base.dim, ratio, details)
    yield [tuned.candidate("fine-tuning", base.own_vector, details), *whitened]


def _whitened(
    name: str,
    task: Task,
    features: Features,
    recipe: Recipe,
    own_dim: int,
    ratio: float | None,
    details: dict[str, object],
) -> Iterator[Candidate]:
    """Give a candidate for each whitening. With a `variance_ratio`, the encoder's own vector is appended to it."""
    longest = recipe.dim or min(own_dim, _LONGEST_WITH_FORGERIES if features.has_forgeries else _LONGEST)
    if longest > features.model.dim:
        return
    for shrinkage in _SHRINKAGES_BESIDE_OWN if ratio else _SHRINKAGES:
        layer = features.whitening(shrinkage, longest)
        if not layer.weights.any():
            return
        variants: list[Head] = [(layer,)]
        if ratio:
            # The means of n identities differ along n - 1 axes.
            parting = first_outputs(layer, task.fit.dataset.identities - 1)
            variants = [beside_own_vector((parting,), features, own_dim, ratio)]
        elif task.is_judged and not recipe.dim and longest > _SHORT_WHEN_JUDGED:
            variants.append((first_outputs(layer, _SHORT_WHEN_JUDGED),))
        for layers in variants:
            yield features.candidate(name, layers, details | {"shrinkage": shrinkage})
