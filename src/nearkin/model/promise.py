"""The error rate that a model's users rely on. A new calibration or a new model keeps it, or is refused."""

import math
from dataclasses import dataclass, replace

from nearkin.errors import NearkinError
from nearkin.metrics.calibration import DEFAULT_RATE, ROUNDING, Calibration
from nearkin.warning import warn


@dataclass(frozen=True)
class Promise:
    """A default false-accept rate, and the impostors that it covers."""

    far: float
    threat: str
    is_named: bool
    """Whether the user chose the rate. Otherwise it is the one that the calibration data gave by default."""

    @staticmethod
    def of(calibration: Calibration | None) -> "Promise | None":
        """Return what this calibration promises by default, if it has a default."""
        if calibration is None or calibration.far is None:
            return None
        is_named = not math.isclose(calibration.far, max(DEFAULT_RATE, calibration.floor))
        return Promise(calibration.far, calibration.threat, is_named)

    def __str__(self) -> str:
        return f"far {self.far:.3g}" + (" against skilled forgers" if self.threat == "skilled" else "")

    def is_threat_covered_by(self, calibration: Calibration) -> bool:
        """A calibration against forgers also covers random impostors, but not the other way round."""
        return calibration.threat in (self.threat, "skilled")

    def is_rate_covered_by(self, calibration: Calibration) -> bool:
        """Whether the calibration has the evidence to state this rate."""
        return calibration.floor <= self.far * ROUNDING


def recalibrated(
    promise: Promise | None, new: Calibration, far: float | None, *, in_place: bool, force: bool
) -> Calibration:
    """Return the new calibration with the promised rate as its default, unless the user has just named `far`.

    A calibration that cannot keep the promise is refused without `force`. A rate that nobody chose binds only a
    calibration that is replaced `in_place`, where other processes go on relying on it.
    """
    if promise is None:
        return new
    if not promise.is_threat_covered_by(new):
        # Repeating the present rate is the old command on other data, and no decision to drop the forgers.
        if not force and far in (None, promise.far):
            raise NearkinError(
                f"This data has no forgeries, so it cannot state {promise}, and the present calibration was kept. "
                "Give forgeries too, in IDENTITY/forged/. To cover only other identities from now on, give --force."
            )
        warn("This data has no forgeries, so far no longer covers skilled forgers, only other identities.")
    if far is not None:
        return new
    if promise.is_rate_covered_by(new):
        return replace(new, far=promise.far) if promise.is_named else new
    if not force and (promise.is_named or in_place):
        raise NearkinError(
            f"This data is too little for the present {promise}: it can state no rate below {new.floor:.3g}. "
            f"So the present calibration was kept. Give {'forgeries of ' if new.random else ''}more identities, "
            "or name a higher rate with --far."
        )
    if new.far:
        new = replace(new, far=new.floor) if promise.is_named else new
        warn("The default far rises from %.3g to %.3g: this data can state no less.", promise.far, new.far)
    return new
