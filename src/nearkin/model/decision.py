"""The answer to "is this the same?"."""

from dataclasses import dataclass, replace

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


def succeed(old: Calibration | None, new: Calibration, *, keep_far: bool) -> Calibration:
    """`new`; to `keep_far`, with the stricter default rate of `old` as far as it can state that."""
    if old and old.threat == "skilled" != new.threat:
        warn("This data has no forgeries, so far no longer covers skilled forgers, only other identities.")
    if keep_far and old and old.far and new.far and old.far < new.far:
        new = replace(new, far=max(old.far, new.floor))
        if new.floor > old.far:
            warn("The default far rises from %.3g to %.3g: this data can state no less.", old.far, new.floor)
    if new.far and (frr := new.operating_point().frr or 0) > 0.5:
        warn(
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
            f"Give {'forgeries of ' if new and new.random else ''}10 or more identities, or name a rate with --far."
        )
