"""The answer to "is this the same?"."""

import logging
from dataclasses import dataclass, replace
from typing import Self

from nearkin.errors import NearkinError
from nearkin.metrics.calibration import Calibration, OperatingPoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    """True in a condition when accepted. The rates are None for a threshold with no evidence behind it."""

    accepted: bool
    distance: float
    threshold: float
    far: float | None
    """The chance that an impostor is accepted, at most."""
    frr: float | None
    """The share of genuine probes that this threshold rejected in calibration."""
    threat: str | None
    """Which impostors `far` speaks of: "random" means other identities, who are not trying to pass."""

    def __bool__(self) -> bool:
        return self.accepted

    @classmethod
    def make(
        cls,
        distance: float,
        calibration: Calibration | None,
        far: float | None,
        threshold: float | None,
        templates: int = 1,
        spread: float = 0.0,
    ) -> Self:
        if threshold is not None:
            point, threat = OperatingPoint.given(threshold, far), None
        else:
            calibration = required(calibration)
            point, threat = (
                calibration.operating_point(far, templates=templates, spread=spread),
                calibration.threat,
            )
        return cls(distance <= point.threshold, distance, *point, threat)


def required(calibration: Calibration | None) -> Calibration:
    if calibration is None:
        raise NearkinError(
            "This model has no calibration, so it cannot decide. "
            "Run `nearkin calibrate` on labelled items, or name a distance with --threshold."
        )
    return calibration


def succeed(old: Calibration | None, new: Calibration) -> Calibration:
    """`new`, with the stricter default rate of `old` as far as it can state that."""
    if old and old.far and new.far and old.far < new.far:
        new = replace(new, far=max(old.far, new.floor))
        if new.floor > old.far:
            log.warning("The default far rises from %.3g to %.3g: this data can state no less.", old.far, new.floor)
    if new.far and (frr := new.operating_point().frr or 0) > 0.5:
        log.warning(
            "At far %.3g, %.0f%% of genuine probes are rejected. Allow a higher --far, enrol several items each, "
            "or bring more identities.",
            new.far,
            100 * frr,
        )
    return new


def check_still_decides(old: Calibration | None, new: Calibration | None) -> None:
    """Before one calibration overwrites another."""
    if old and old.far and not (new and new.far):
        raise NearkinError(
            "This data is too little for a default threshold, so the present calibration was kept. "
            "Give 10 or more identities, or name a rate with --far."
        )
