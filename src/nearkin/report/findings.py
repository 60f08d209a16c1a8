"""Everything that the report says, worked out."""

from dataclasses import dataclass, fields

import numpy as np

from nearkin import metrics
from nearkin.data import Dataset, Skipped
from nearkin.data.splits import some_identities
from nearkin.kinds.table import Table
from nearkin.metrics import Evaluation
from nearkin.model import Model
from nearkin.model.model import Embedded
from nearkin.neighbors import Array
from nearkin.report.columns import stretches
from nearkin.report.mistakes import Located, Mistake, Suspect, suspects, worst_genuine, worst_impostors

_COMPARED_ITEMS = 2_000


@dataclass(frozen=True)
class ModelEvaluation(Evaluation):
    """With what happens to pairs of items at the model's default threshold, where it has one."""

    threshold: float | None
    far: float | None
    """The rate that the threshold stands for."""
    measured_far: float | None
    measured_frr: float | None
    overlap: int
    """Items that the model was trained on. They make every figure look better than it is."""
    skipped: list[Skipped]


@dataclass(frozen=True)
class Findings:
    model: Model
    tested: Embedded
    evaluation: ModelEvaluation
    held_out: bool
    """Whether the data is what training held out, and calibrated on."""
    before: Evaluation
    after: Evaluation
    """On the same items as `before`, which may be a sample."""
    impostors: list[Mistake]
    genuine: list[Mistake]
    suspects: list[Suspect]
    checked: int
    """How many labels were checked."""
    columns: list[tuple[str, float]]


def measure(model: Model, tested: Embedded, gallery: Embedded | None = None) -> ModelEvaluation:
    references = () if gallery is None else (gallery.vectors, gallery.dataset.labels)
    evaluation = metrics.evaluate(tested.vectors, tested.dataset.labels, *references, open_set=True)
    calibration, roc = model.calibration, evaluation.roc
    threshold, far, _ = calibration.operating_point() if calibration and calibration.far else (None,) * 3
    sets = [tested] if gallery is None else [tested, gallery]
    return ModelEvaluation(
        **{each.name: getattr(evaluation, each.name) for each in fields(evaluation)},
        threshold=threshold,
        far=far,
        measured_far=None if threshold is None else float(roc.far(threshold)),
        measured_frr=None if threshold is None else float(roc.frr(threshold)),
        overlap=int(model.has_seen(tested).sum()),
        skipped=[item for each in sets for item in each.skipped],
    )


def examine(
    model: Model,
    tested: Embedded,
    gallery: Embedded | None = None,
    *,
    trained_on: tuple[Dataset, Array] | None = None,
) -> Findings:
    """`trained_on` has training items and their vectors, whose labels are checked too."""
    evaluation, kind = measure(model, tested, gallery), model.kind
    probes = Located.of(tested.dataset, tested.vectors)
    references = compared = probes
    if gallery is not None:
        references = Located.of(gallery.dataset, gallery.vectors)
        compared = probes.join(references)
    labelled = probes.join(Located.of(*trained_on)) if trained_on else compared
    columns = []
    if isinstance(kind, Table):
        columns = stretches(model, kind, kind.inputs(probes.items[:: 1 + len(probes.items) // _COMPARED_ITEMS]))
    return Findings(
        model,
        tested,
        evaluation,
        trained_on is not None,
        *_before_and_after(model, compared),
        worst_impostors(probes, references),
        worst_genuine(probes, references),
        *suspects(labelled),
        columns,
    )


def _before_and_after(model: Model, located: Located) -> tuple[Evaluation, Evaluation]:
    """Before is the model with nothing learned: the prepared items themselves."""
    some = located.take(some_identities(located.codes, _COMPARED_ITEMS, each=20))
    inputs = model.kind.inputs(some.items).reshape(len(some.items), -1)
    if not isinstance(model.kind, Table):
        inputs = inputs / np.maximum(np.linalg.norm(inputs, axis=1, keepdims=True), 1e-12)
    return metrics.evaluate(inputs, some.codes), metrics.evaluate(some.vectors, some.codes)
