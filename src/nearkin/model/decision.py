"""The answer to "is this the same?"."""

from dataclasses import dataclass
from typing import Self

from nearkin.errors import NearkinError
from nearkin.metrics.calibration import Calibration, OperatingPoint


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
