"""Three overlapping clusters and a small network, shared by the examples."""

from collections.abc import Callable

import torch
from sklearn.datasets import make_blobs
from sklearn.preprocessing import scale

import nearkin
from nearkin import nn

_points, _labels = make_blobs(150, 8, centers=3, cluster_std=4.0, random_state=42)
POINTS, LABELS = torch.tensor(scale(_points), dtype=torch.float32), torch.tensor(_labels)
MARGIN = 0.5


def fit(loss: Callable, mining: str, seed: int) -> tuple[torch.Tensor, list[float]]:
    """300 steps of 16 triplets, mined anew before each. Gives the vectors, and each step's active share."""
    torch.manual_seed(seed)
    network = nn.Siamese(torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4)))
    optimizer, active = torch.optim.Adam(network.parameters(), 5e-3), []
    for _ in range(300):
        triplets, chosen = (
            nn.mine_triplets(network(POINTS), LABELS, mining),
            torch.randint(len(POINTS), (16,)),
        )
        a, p, n = network(*(POINTS[rows[chosen]] for rows in triplets))
        optimizer.zero_grad()
        loss(a, p, n).backward()
        optimizer.step()
        active.append((nn.triplet_loss(a, p, n, MARGIN, "none") > 0).float().mean().item())
    return network(POINTS).detach(), active


def triplet(a: torch.Tensor, p: torch.Tensor, n: torch.Tensor) -> torch.Tensor:
    return nn.triplet_loss(a, p, n, MARGIN)


def describe(name: str, vectors: torch.Tensor) -> nearkin.metrics.Evaluation:
    result = nearkin.metrics.evaluate(vectors, LABELS)
    print(f"{name:12} within {result.within:.2f}  between {result.between:.2f}  ratio {result.ratio:.1f}")
    return result
