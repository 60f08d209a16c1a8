"""Thresholds that keep fpir, from the scores of strangers against a gallery."""

import numpy as np

from nearkin.neighbors import Array

FEWEST_STRANGERS = 300
_CONFIDENCE = 0.95


def fpir_floor(scores: int, *, mutual: bool) -> float:
    """The least fpir that this many scores can state."""
    return (6 if mutual else 3) / scores if scores else np.inf


def fpir_cutoff(scores: Array, fpir: float, *, mutual: bool) -> float:
    """Accept below this to keep `fpir`, which must not be under the floor. `scores` are sorted.

    Scores are `mutual` when a gallery's own identities play the strangers. Two look-alikes then
    report each other, so the scores count as half as many.
    """
    from scipy.special import betaincinv

    trials = len(scores) // 2 if mutual else len(scores)
    ranks = np.arange(1, min(trials, int(fpir * trials) + 1) + 1)
    rank = max(1, int(np.sum(betaincinv(ranks, trials + 1 - ranks, _CONFIDENCE) <= fpir)))
    return float(scores[2 * rank - 2 if mutual else rank - 1])
