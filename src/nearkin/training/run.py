"""`train`, from the user's data to the model folder and its report."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin import report
from nearkin.data import Dataset, read
from nearkin.data.splits import hold_out, some_identities
from nearkin.errors import require_extra
from nearkin.files import beside
from nearkin.metrics.calibration import check_far, far_floor
from nearkin.metrics.fitting import check_split
from nearkin.model import Model
from nearkin.model.folder import check_destination
from nearkin.model.model import Embedded
from nearkin.model.seen import digests
from nearkin.training.choosing import fitted_kind, possible_split
from nearkin.training.ladder import climb, needs_network, warm_up
from nearkin.training.loading import load
from nearkin.training.settings import Budget, Place, Recipe
from nearkin.training.task import Part, Task

log = logging.getLogger(__name__)


def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    kind: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    split: str = "identity",
    loss: str | None = None,
    mining: str | None = None,
    margin: float | None = None,
    dim: int | None = None,
    far: float | None = None,
    seed: int = 0,
    resume: bool = False,
    label: str | None = None,
) -> Model:
    """Learn what "the same" means for `data`, a path, a DataFrame or (items, labels), and calibrate on a held-out part.

    The model goes to the folder `out`, and a report to `out`.report.html. `minutes` covers the whole
    call; `steps` with `seed` repeats exactly. Ctrl-C keeps the best network so far, and `resume` goes on.
    """
    budget, recipe, out = Budget(minutes, steps), Recipe(loss, mining, margin, dim, seed), Path(out)
    check_split(split)
    check_destination(out)
    dataset = read(data, label=label)
    split = possible_split(dataset, split)
    held = hold_out(dataset, split, seed)
    if far is not None:
        check_far(far, _units(dataset.take(np.flatnonzero(held)), split), split)
    chosen = fitted_kind(kind, dataset.take(np.flatnonzero(~held)))

    if needs_network(chosen, recipe):
        require_extra("train", "torch", "loky")
    prepared = load(chosen, dataset, budget, meanwhile=lambda: warm_up(chosen, recipe))
    whole, held = Part(dataset.take(prepared.kept), prepared.rows), held[prepared.kept]
    task = Task(chosen, whole.take(np.flatnonzero(~held)), whole.take(np.flatnonzero(held)), split, budget.seconds)
    log.info("Learning from %s, and holding out %s.", task.fit.dataset, task.held.dataset)
    place = Place(out, [chosen.spec(), split, repr(recipe), dataset.labels.tolist()], resume)
    _, model, details = climb(task, recipe, budget, place)

    tested = Embedded(task.held.dataset, model.encode(task.held.rows), digests(task.held.rows), prepared.skipped)
    if far_floor(_units(tested.dataset, split), split) < 1:
        model = model.calibrated_on(tested, far, split)
    summary = {
        "identities": task.fit.dataset.identities,
        "items": len(task.fit.rows),
        "split": split,
        "seed": seed,
    }
    model = replace(model, training=summary | details, seen=task.seen if model.seen is None else model.seen)
    model.save(out)
    if not details["interrupted"]:
        place.checkpoint.unlink(missing_ok=True)

    sample = task.fit.take(some_identities(task.fit.dataset.codes, max(2000, int(30 * budget.seconds)), each=20))
    findings = report.examine(model, tested, trained_on=(sample.dataset, model.encode(sample.rows)))
    report.write(beside(out, "report.html"), findings)
    return model


def _units(dataset: Dataset, split: str) -> int:
    return dataset.identities if split == "identity" else len(dataset)
