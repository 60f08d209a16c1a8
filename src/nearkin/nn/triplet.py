"""The triplet loss, which never lists its triplets."""

import torch
from torch import Tensor

from nearkin.nn.comparison import FAR, Comparison, Pairs, Triplets, compare
from nearkin.nn.functional import mean_where, triplet_loss
from nearkin.nn.mining import MINING, check_mining, choose
from nearkin.nn.pair_losses import PairLoss


class TripletLoss(PairLoss):
    """Schroff, Kalenichenko and Philbin, "FaceNet", 2015: max(0, d(a,p) − d(a,n) + margin).

    The mean is over the *active* triplets, whose loss is above zero. `mining` picks the triplets:

    - "all": every one in the batch.
    - "semihard": those with d(a,p) < d(a,n) < d(a,p) + margin.
    - "hard": each anchor's farthest positive and closest negative (Hermans, Beyer and Leibe, 2017).
    - "random": any positive and any negative for each anchor.
    - "distance-weighted": any positive, and a negative drawn evenly over distances (Wu et al., 2017).

    After a call, `active` holds the active share of the triplets that were considered, as a tensor.
    """

    euclidean = True

    def __init__(self, margin: float = 0.2, mining: str = "all", *, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_mining(mining, MINING)
        self.margin, self.mining = margin, mining
        self.active = torch.zeros(())

    def from_batch(
        self, anchors: Tensor, others: Tensor | None, labels: Tensor, mined: Triplets | Pairs | None
    ) -> Tensor:
        if not isinstance(mined, Triplets) and self.mining in ("all", "semihard"):
            return super().from_batch(anchors, others, labels, mined)
        rows = anchors if others is None else torch.cat([anchors, others])
        if isinstance(mined, Triplets):
            losses = triplet_loss(*(rows[index] for index in mined), self.margin, "none")  # type: ignore[call-arg]
            considered = torch.ones_like(losses, dtype=torch.bool)
        else:
            pairs = compare(anchors.detach(), others, labels, mined, euclidean=True)
            p, n = (rows.index_select(0, index) for index in choose(pairs, self.mining, anchors.shape[1]))
            losses, considered = triplet_loss(anchors, p, n, self.margin, "none"), pairs.usable
        active = considered & (losses != 0)
        self.active = active.sum() / considered.sum().clamp_min(1)
        return mean_where(losses, active)

    def from_comparison(self, pairs: Comparison) -> Tensor:
        # Summed over the active triplets, the loss is linear in the distances. So it is enough to
        # count how many active triplets each distance takes part in.
        positive, order = torch.where(pairs.is_positive, pairs.positive.detach(), -FAR).sort(1)
        negative = pairs.negative.detach()
        limits = positive + self.margin
        of_positive, of_negative = _count_below(negative, limits)
        if self.mining == "semihard":
            hard = _count_below(negative, positive.nextafter(limits).minimum(limits))
            of_positive, of_negative = of_positive.sub_(hard[0]), of_negative.sub_(hard[1])
        pull = (of_positive * (pairs.positive.gather(1, order) + self.margin)).sum(1)
        push = (of_negative * pairs.negative).sum(1)
        active = of_positive.sum()
        self.active = active / (pairs.is_positive.sum(1) * pairs.negatives).sum().clamp_min(1)
        return (pull - push).sum() / active.clamp_min(1)


def _count_below(values: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
    """Row by row: how many values lie below each of the sorted limits, and how many limits above each value."""
    width = limits.shape[1]
    passed = torch.searchsorted(limits, values, right=True)
    between = values.new_zeros(len(values), width + 1).scatter_add_(
        1, passed, values.new_ones(()).expand_as(values)
    )
    return between[:, :width].cumsum(1), passed.to(values.dtype).neg_().add_(width)
