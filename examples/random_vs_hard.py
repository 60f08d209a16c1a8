"""Random triplets soon satisfy the margin and stop teaching; hard ones go on.

The distances are those of the training items: they show tighter clusters, not better generalisation.
"""

import numpy as np
from blobs import LABELS, describe, fit, triplet
from matplotlib.figure import Figure
from sklearn.decomposition import PCA


def main(plot: str = "random_vs_hard.png", seed: int = 0) -> dict[str, float]:
    figure, ratios = Figure((11, 3.4), layout="constrained"), {}
    *maps, curves = figure.subplots(1, 3)
    for axes, mining in zip(maps, ("random", "hard"), strict=True):
        vectors, active = fit(triplet, mining, seed)
        ratios[mining] = describe(mining, vectors).ratio
        axes.scatter(*PCA(2).fit_transform(vectors).T, c=LABELS, s=12)
        axes.set(title=f"{mining} mining: ratio {ratios[mining]:.1f}", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3))
        curves.plot(np.convolve(active, np.full(10, 0.1), "valid"), label=mining)
    curves.set(title="share of active triplets", xlabel="step")
    curves.legend()
    figure.savefig(plot, dpi=80)
    return ratios


if __name__ == "__main__":
    main()
