"""Which candidates a kind gets, and which of them wins."""

import logging
import math
from collections.abc import Iterator
from importlib import import_module

from nearkin.errors import CollapseError, MissingExtraError
from nearkin.kinds import Kind
from nearkin.kinds.images import ImageKind
from nearkin.training.settings import Budget, Place, Recipe
from nearkin.training.task import Candidate, Task

log = logging.getLogger(__name__)

_LEAST_NETWORK_SECONDS = 15


def needs_network(kind: Kind, recipe: Recipe) -> bool:
    return recipe.needs_network or isinstance(kind, ImageKind) or (recipe.dim or 0) > math.prod(kind.shape)


def warm_up(kind: Kind, recipe: Recipe) -> None:
    """Pay for the slow imports now, so that the time left is known."""
    if needs_network(kind, recipe):
        import_module("nearkin.training.deep.network").warm_up(recipe)
    import_module("nearkin.report.plots")


def climb(task: Task, recipe: Recipe, budget: Budget, place: Place) -> Candidate:
    """The candidate with the best held-out MAP@R. Of equals, the simplest."""
    scored: list[tuple[float, Candidate]] = []
    interrupted = False
    try:
        for candidate in _candidates(task, recipe, budget, place):
            scored.append((task.score_model(candidate.model), candidate))
            interrupted = candidate.details.get("interrupted", False)
            log.info("Held-out MAP@R of %s: %.1f%%", candidate.name, 100 * scored[-1][0])
            if budget.left(0.8) < 0:
                break
    except KeyboardInterrupt:
        if not scored:
            raise
        interrupted = True
        log.warning("Interrupted: keeping the best candidate so far.")
    _, best = max(scored, key=lambda each: each[0])
    tried = {candidate.name: round(score, 4) for score, candidate in scored}
    return best._replace(details=best.details | {"chosen": best.name, "tried": tried, "interrupted": interrupted})


def _candidates(task: Task, recipe: Recipe, budget: Budget, place: Place) -> Iterator[Candidate]:
    def network() -> Candidate:
        from nearkin.training.deep.network import train_network

        return train_network(task, recipe, budget, place)

    if needs_network(task.kind, recipe):
        yield network()
        return

    from nearkin.training.linear import linear_candidates

    yield from linear_candidates(task, recipe, budget)
    if budget.left() < _LEAST_NETWORK_SECONDS:
        log.info("There is no time left to try a network.")
        return
    try:
        yield network()
    except (MissingExtraError, CollapseError) as error:
        log.info("No network is among the candidates. %s", error)
