"""The triplet loss is content once the negative is farther than the positive, by the margin.

The contrastive loss never stops pulling a pair together, and pushes only as far as its margin.
"""

import torch
from blobs import describe, fit, triplet

import nearkin
from nearkin import nn


def contrastive(a: torch.Tensor, p: torch.Tensor, n: torch.Tensor) -> torch.Tensor:
    return nn.contrastive_loss(a, p, True) + nn.contrastive_loss(a, n, False, margin=1.0)


def main() -> dict[str, nearkin.metrics.Evaluation]:
    return {loss.__name__: describe(loss.__name__, fit(loss, "random", seed=0)[0]) for loss in (triplet, contrastive)}


if __name__ == "__main__":
    main()
