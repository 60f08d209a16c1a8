"""The answer to "is this the same?"."""

from dataclasses import dataclass

from nearkin.errors import NearkinError
from nearkin.metrics.calibration import Calibration
from nearkin.warning import warn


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
    """Whom `far` speaks of: other identities, who are not trying to pass ("random"), or "skilled" forgers."""

    def __bool__(self) -> bool:
        return self.accepted


def required(calibration: Calibration | None) -> Calibration:
    if calibration is None:
        raise NearkinError(
            "This model has no calibration, so it cannot decide. Run `nearkin calibrate` on 10 or more identities, "
            "one item each or more; or name a distance with --threshold."
        )
    return calibration


def warn_if_too_strict(calibration: Calibration) -> None:
    """Warn of a default threshold that rejects most genuine probes."""
    if calibration.far and (frr := calibration.operating_point().frr or 0) > 0.5:
        warn(
            "At far %.3g, %.0f%% of genuine probes are rejected. Allow a higher --far, enrol several items each, "
            "or bring more identities.",
            calibration.far,
            100 * frr,
        )
