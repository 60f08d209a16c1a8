"""A model on labelled data, or on judgements."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data import counted, read
from nearkin.files import check_output
from nearkin.model import Model
from nearkin.pretrained import load
from nearkin.report import Measured, examine, measure, write
from nearkin.report.html import MARK
from nearkin.warning import collecting_warnings, warn


def evaluate(
    model: Model | str | os.PathLike[str],
    data: Any,
    *,
    gallery: Any = None,
    report: str | os.PathLike[str] | None = None,
    exact: bool = False,
) -> Measured:
    """Search each item of `data` among the others, or among those of `gallery`. `report` is an HTML file to write.

    Of more than 40,000 items, a sample is searched unless `exact`.
    """
    with collecting_warnings() as warnings:
        return replace(_evaluate(load(model), data, gallery, report, exact), warnings=warnings)


def _evaluate(model: Model, data: Any, gallery: Any, report: str | os.PathLike[str] | None, exact: bool) -> Measured:
    datasets = [read(each, cells=False) for each in ([data] if gallery is None else [data, gallery])]
    if report is not None:
        check_output(Path(report), [each.origin for each in datasets], ".html", MARK)
    tested = model.embed_dataset(datasets[0].mixed()).parted()
    references = None if gallery is None else model.embed_dataset(datasets[1])
    if references and not model.kind.repeats_by_chance and (twice := np.isin(tested.digests, references.digests)).any():
        warn("The gallery holds %s of the data too. Each finds itself.", counted(twice.sum(), "item"))
    if report is None:
        evaluation = measure(model, tested, references, exact=exact)
    else:
        findings = examine(model, tested, references, exact=exact)
        write(Path(report), findings)
        evaluation = findings.evaluation
    if evaluation.overlap:
        warn(
            "This data overlaps the training data in %s, so the figures are better than new items will give.",
            counted(evaluation.overlap, "item"),
        )
    return evaluation
