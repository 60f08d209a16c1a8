"""The threshold of `identify`. Every enrolled identity is one more chance to name a stranger."""

import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from nearkin.errors import NearkinError
from nearkin.gallery.binding import Binding
from nearkin.gallery.results import Double, Identification
from nearkin.gallery.roster import Roster
from nearkin.gallery.store import Store
from nearkin.metrics import Calibration, OperatingPoint
from nearkin.metrics.calibration import DEFAULT_RATE, ROUNDING
from nearkin.metrics.inputs import check_rate
from nearkin.metrics.openset import fpir_cutoff, fpir_floor
from nearkin.model import Model
from nearkin.model.decision import required
from nearkin.neighbors import Array

_CANDIDATES = 5
_SAMPLE = 5_000
_DRIFT = 0.02
_DOUBLES_SAMPLE = 10_000
_EVIDENCE = "evidence"


@dataclass(frozen=True)
class _Evidence:
    """Strangers' scores: the distance to the nearest identity, less that identity's `verify` threshold."""

    scores: list[float]
    identities: int
    model_revision: int
    revision: int

    def growth(self, roster: Roster) -> float:
        """How many times larger the gallery may have become since."""
        return 1 + abs(roster.revision - self.revision) / self.identities


class Limits:
    """Finds thresholds for one store, and keeps the costly evidence in it for other processes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._evidence: _Evidence | None = None
        self._scores = np.empty(0)

    def identify(
        self, binding: Binding, roster: Roster, probe: Array, fpir: float | None, threshold: float | None
    ) -> Identification | None:
        """None where a candidate was erased meanwhile."""
        if not len(roster):
            return Identification(None, None, None, None, [])
        numbers, candidates = roster.candidates(probe, _CANDIDATES)
        if threshold is None:
            threshold, fpir = self._threshold(binding, roster, numbers[0], fpir)
        else:
            threshold = OperatingPoint.given(threshold, fpir).threshold
        best = candidates[0]
        identity = best.identity if best.distance <= threshold else None
        return (
            Identification(identity, best.distance, threshold, fpir, candidates) if roster.are_whole(numbers) else None
        )

    def _threshold(
        self, binding: Binding, roster: Roster, number: int, fpir: float | None
    ) -> tuple[float, float | None]:
        """The largest distance at which to name identity `number`, and the fpir that this stands for."""
        model = binding.model
        if fpir is None or model.calibration is None:
            model.decide(0, None, None)  # refuses a model that has no default threshold
        source, floor = best_source(binding, len(roster))
        rate = _stated(fpir, floor, len(roster))
        lenient = _verify_threshold(model, roster, number)
        if rate is None:
            return lenient, None
        if source == "model":
            calibration = required(model.calibration)
            (templates, spread), random = roster.traits(number), calibration.random or calibration
            return min(lenient, random.threshold(rate / len(roster), templates=templates, spread=spread)), rate
        growth = self._renew(binding, roster, rate, mutual=source == "gallery")
        cutoff = fpir_cutoff(self._scores, rate / growth, mutual=source == "gallery")
        # Strictly below the cutoff, with room for the rounding of the scores' matrix product.
        return lenient + min(0.0, cutoff - 1e-5), rate

    def _renew(self, binding: Binding, roster: Roster, rate: float, *, mutual: bool) -> float:
        """Bring the scores up to date, or give the factor by which to tighten the rate for their age."""

        def serves(evidence: _Evidence | None) -> bool:
            if evidence is None or evidence.model_revision != binding.revision:
                return False
            growth = evidence.growth(roster)
            enough = fpir_floor(len(evidence.scores), mutual=mutual) * growth <= rate * ROUNDING
            return enough and growth <= 1 + _DRIFT

        evidence = self._evidence
        if not serves(evidence):
            with self._store.transaction():
                stored = self._store.get(_EVIDENCE)
            evidence = _Evidence(**json.loads(stored)) if stored else None
            if not serves(evidence):
                evidence = _gather(binding, roster, rate)
                # It is only a cache: a gallery that cannot be written still identifies.
                with suppress(NearkinError), self._store.transaction(write=True):
                    self._store.put(_EVIDENCE, json.dumps(asdict(evidence)).encode())
            assert evidence is not None
            self._evidence, self._scores = evidence, np.array(evidence.scores)
        assert evidence is not None
        return evidence.growth(roster)


def best_source(binding: Binding, identities: int) -> tuple[str, float]:
    """Which evidence states the lowest fpir for a gallery of this size, and that floor."""
    if len(binding.strangers):
        return "strangers", fpir_floor(len(binding.strangers), mutual=False)
    calibration = binding.model.calibration
    # Rates among known identities say nothing about strangers.
    from_model = (
        identities * (calibration.random or calibration).floor
        if calibration and calibration.split == "identity"
        else math.inf
    )
    from_gallery = fpir_floor(identities, mutual=True)
    return ("model", from_model) if calibration and from_model <= from_gallery else ("gallery", from_gallery)


def default_fpir(binding: Binding, identities: int) -> float | None:
    """What `identify` states when no rate is named."""
    model = binding.model
    if (model.calibration.far if model.calibration else model.threshold) is None or not identities:
        return None
    return _stated(None, best_source(binding, identities)[1], identities)


def likely_doubles(roster: Roster, calibration: Calibration | None, among: Array | None = None) -> list[Double]:
    """Pairs of identities that are closer than calibration's impostors and than a usual genuine pair."""
    if calibration is None or len(roster) < 2:
        return []
    limit = min(calibration.clear_of_impostors, calibration.genuine_median or math.inf)
    numbers = _sample(np.arange(len(roster)) if among is None else among, _DOUBLES_SAMPLE)
    distances, others = (each[:, 0] for each in roster.nearest_others(numbers))
    found: dict[tuple[int, ...], float] = {}
    for row in np.argsort(distances)[: np.count_nonzero(distances <= limit)]:
        found.setdefault(tuple(sorted((numbers[row], others[row]))), float(distances[row]))
    named = ((np.array(pair), sorted(roster.names(np.array(pair))), distance) for pair, distance in found.items())
    return [Double(a, b, distance) for pair, (a, b), distance in named if roster.are_whole(pair)]


def _stated(fpir: float | None, floor: float, identities: int) -> float | None:
    if fpir is None:
        return max(DEFAULT_RATE, floor) if floor < 1 else None
    check_rate("fpir", fpir)
    if fpir * ROUNDING < floor:
        raise NearkinError(
            f"With {identities:,} identities enrolled, the evidence can state no fpir below {min(floor, 1):.3g}. For "
            f"{fpir:g}, run `nearkin calibrate` on the gallery with {max(300, math.ceil(3 / fpir)):,} identities "
            "that are not enrolled."
        )
    return fpir


def _verify_threshold(model: Model, roster: Roster, number: int) -> float:
    far = (model.calibration.far or model.calibration.floor) if model.calibration else None
    return model.decide(0, far, None, *roster.traits(number)).threshold


def _gather(binding: Binding, roster: Roster, rate: float) -> _Evidence:
    if len(binding.strangers):
        distances, numbers = roster.nearest(binding.strangers)
    else:
        distances, numbers = roster.nearest_others(_sample(np.arange(len(roster)), max(_SAMPLE, int(12 / rate))))
    scores = distances[:, 0] - [_verify_threshold(binding.model, roster, number) for number in numbers[:, 0]]
    return _Evidence(np.sort(scores).tolist(), len(roster), binding.revision, roster.revision)


def _sample(numbers: Array, most: int) -> Array:
    return numbers if len(numbers) <= most else np.random.default_rng(0).choice(numbers, most, replace=False)
