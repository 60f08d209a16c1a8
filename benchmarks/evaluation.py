"""Retrieval and verification metrics together, beside pytorch-metric-learning's retrieval metrics alone."""

import numpy as np
from common import parser, race, row
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator

from nearkin import metrics

RETRIEVAL = ("precision_at_1", "r_precision", "mean_average_precision_at_r")


def compare(items, each):
    rng, labels = np.random.default_rng(0), np.arange(items) // each
    vectors = (rng.normal(size=(labels[-1] + 1, 128))[labels] + 1.5 * rng.normal(size=(items, 128))).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    peer, results = AccuracyCalculator(RETRIEVAL, k="max_bin_count"), {}
    a, b = race(
        lambda: results.update(ours=metrics.evaluate(vectors, labels).to_dict()),
        lambda: results.update(theirs=peer.get_accuracy(vectors, labels)),
        rounds=3,
    )
    gap = abs(results["ours"]["map_at_r"] - results["theirs"]["mean_average_precision_at_r"])
    row(f"{items:,}", each, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}", f"{gap:.0e}")


if __name__ == "__main__":
    parser(__doc__, needs_data=False).parse_args()
    row("vectors", "items an identity", "nearkin, s", "peer, s", "times faster", "gap in MAP@R")
    for items, each in ((30_000, 10), (30_000, 300), (3_000, 10)):
        compare(items, each)
