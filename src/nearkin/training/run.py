"""`train`, from the user's data to the model folder and its report."""

import logging
import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from nearkin import kinds, report
from nearkin.data import Dataset, read, take
from nearkin.data.splits import FEWEST_IDENTITIES, hold_out, some_identities
from nearkin.errors import NearkinError, require_extra
from nearkin.files import beside
from nearkin.kinds import Kind
from nearkin.kinds.drawing import Drawing, is_drawing
from nearkin.metrics.calibration import check_far, far_floor
from nearkin.metrics.fitting import check_split
from nearkin.model import Model
from nearkin.model.folder import check_destination
from nearkin.model.model import Embedded, digests
from nearkin.training.loading import load
from nearkin.training.settings import Budget, Recipe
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
) -> Model:
    """Learn what "the same" means for `data`, a path or (items, labels), and calibrate on a held-out part.

    The model goes to the folder `out`, and a report to `out`.report.html. `minutes` covers the whole
    call; `steps` with `seed` repeats exactly. Ctrl-C keeps the best network so far, and `resume` goes on.
    """
    budget, recipe, out = Budget(minutes, steps), Recipe(loss, mining, margin, dim, seed), Path(out)
    check_split(split)
    check_destination(out)
    dataset = read(data)
    split = _possible_split(dataset, split)
    held = hold_out(dataset, split, seed)
    if far is not None:
        check_far(far, _units(dataset.take(np.flatnonzero(held)), split), split)
    chosen = _fitted_kind(kind, dataset.take(np.flatnonzero(~held)))

    def warm_up() -> None:
        import_module("nearkin.training.deep.network").warm_up(recipe)
        import_module("nearkin.report.plots")

    require_extra("train", "torch")
    prepared = load(chosen, dataset, budget, meanwhile=warm_up)
    whole, held = Part(dataset.take(prepared.kept), prepared.rows), held[prepared.kept]
    scored_items = int(np.clip(10 * budget.seconds, 600, 4000))
    task = Task(
        chosen, whole.take(np.flatnonzero(~held)), whole.take(np.flatnonzero(held)), split, scored_items
    )
    log.info("Learning from %s, and holding out %s.", task.fit.dataset, task.held.dataset)

    from nearkin.training.deep.checkpoint import Checkpoint
    from nearkin.training.deep.network import train_network

    run = [chosen.spec(), split, repr(recipe), dataset.labels.tolist()]
    checkpoint = Checkpoint(out, run, np.unique(digests(task.fit.rows)), resume=resume)
    _, model, details = train_network(task, recipe, budget, checkpoint)

    tested = Embedded(
        task.held.dataset, model.encode(task.held.rows), digests(task.held.rows), prepared.skipped
    )
    if far_floor(_units(tested.dataset, split), split) < 1:
        model = model.calibrated_on(tested, far, split)
    summary = {
        "identities": task.fit.dataset.identities,
        "items": len(task.fit.rows),
        "split": split,
        "seed": seed,
    }
    model = replace(model, training=summary | details, seen=checkpoint.seen)
    model.save(out)
    if not details.get("interrupted"):
        checkpoint.path.unlink(missing_ok=True)

    sample = task.fit.take(
        some_identities(task.fit.dataset.codes, max(2000, int(30 * budget.seconds)), each=20)
    )
    findings = report.examine(model, tested, trained_on=(sample.dataset, model.encode(sample.rows)))
    report.write(beside(out, "report.html"), findings)
    return model


def _possible_split(dataset: Dataset, split: str) -> str:
    if dataset.identities < 2:
        raise NearkinError(
            f"All items have one identity, {dataset.labels[0]!r}, so there is nothing to tell apart. "
            "Give several: in a folder, each identity is one subfolder."
        )
    if split == "identity" and dataset.identities < FEWEST_IDENTITIES:
        log.warning("Too few identities to hold any out: the error rates will cover these identities only.")
        return "sample"
    return split


def _units(dataset: Dataset, split: str) -> int:
    return dataset.identities if split == "identity" else len(dataset)


def _fitted_kind(name: str | None, dataset: Dataset) -> Kind:
    """The kind, with what its preparation learns from the training items."""
    some = take(Drawing().collect(dataset.items), np.unique(np.linspace(0, len(dataset) - 1, 32).astype(int)))
    if name is None and 2 * sum(map(is_drawing, some)) <= len(some):
        raise NearkinError(
            "These items do not look like ink on paper. If they are, say so with --kind drawing."
        )
    if name is not None and kinds.kind_class(name) is not Drawing:
        raise NearkinError(
            f"`train` has no network for the kind {name!r}. Bring your own with `nearkin import`."
        )
    return Drawing.fitted(some)
