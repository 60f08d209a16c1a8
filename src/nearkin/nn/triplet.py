"""The triplet loss, which never lists its triplets."""

import torch
from torch import Tensor

from nearkin.nn.comparison import FAR, Comparison, Pairs, Triplets, compare
from nearkin.nn.functional import with_slopes
from nearkin.nn.inputs import Scalar, check_scalars, detached, scalar
from nearkin.nn.mining import MINING, check_mining, choose
from nearkin.nn.pair_losses import PairLoss

_FEW_LIMITS = 12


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

    def __init__(self, margin: Scalar = 0.2, mining: str = "all", *, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_mining(mining, MINING)
        check_scalars(margin=margin)
        self.margin, self.mining = margin, mining
        self.active = torch.zeros(())

    def from_batch(
        self, anchors: Tensor, others: Tensor | None, labels: Tensor, mined: Triplets | Pairs | None
    ) -> Tensor:
        if not isinstance(mined, Triplets) and self.mining in ("all", "semihard"):
            return super().from_batch(anchors, others, labels, mined)
        rows = anchors if others is None else torch.cat([anchors, others])
        if isinstance(mined, Triplets):
            gaps = rows[torch.stack(mined[1:])] - rows[mined.anchors]
            considered = torch.ones_like(mined.anchors, dtype=torch.bool, device=rows.device)
        else:
            pairs = compare(anchors.detach(), others, labels, mined, euclidean=True)
            chosen = torch.cat(choose(pairs, self.mining, anchors.shape[1]))
            gaps, considered = rows.index_select(0, chosen).unflatten(0, (2, -1)) - anchors, pairs.usable
        distances = torch.linalg.vector_norm(gaps.detach(), dim=2)  # to the positives, then to the negatives
        margin = scalar(self.margin)
        losses = (distances[0] - distances[1]).add_(detached(margin)).relu_().mul_(considered)
        counted = losses.sign()
        active = counted.sum()
        self.active, share = active / considered.sum().clamp_min_(1), active.clamp_min(1).reciprocal_()
        factors = torch.stack([counted, -counted]).mul_(share).div_(distances.clamp_min_(1e-12))
        loss = with_slopes(losses.sum() * share, gaps, gaps.detach(), factors[:, :, None])
        return with_slopes(loss, margin, active, share) if isinstance(margin, Tensor) else loss

    def from_comparison(self, pairs: Comparison) -> Tensor:
        # Summed over the active triplets, the loss is linear in the distances. So it is enough to
        # count how many active triplets each distance takes part in.
        positive, order = torch.where(pairs.is_positive, pairs.positive.detach(), -FAR).sort(1)
        positive, order = positive[:, 1:], order[:, 1:]  # no anchor is its own positive
        negative, margin = pairs.negative.detach(), scalar(self.margin)
        limits = positive + detached(margin)
        of_negative = torch.zeros_like(negative)
        of_positive = _count_below(negative, limits, of_negative, 1)
        if self.mining == "semihard":
            of_positive -= _count_below(negative, positive.nextafter(limits).minimum(limits), of_negative, -1)
        active = of_positive.sum()
        self.active = active / (pairs.is_positive.sum(1) * pairs.negatives).sum().clamp_min(1)
        share = 1 / active.clamp_min(1)
        pull = (of_positive * (pairs.positive.gather(1, order) + margin)).sum()
        push = with_slopes(torch.linalg.vecdot(of_negative, negative).sum() * share, pairs.negative, of_negative, share)
        return pull * share - push


def _count_below(values: Tensor, limits: Tensor, tally: Tensor, sign: int) -> Tensor:
    """Row by row, how many values lie below each of the sorted limits.

    For each value, `sign` times the number of limits above it is added to `tally`.
    """
    width = limits.shape[1]
    if width <= _FEW_LIMITS:  # passes over whole rows beat a search for each value
        below, counts = torch.empty_like(values), torch.empty_like(limits)
        for column in range(width):
            torch.sub(limits[:, column, None], values, out=below).relu_().sign_()
            counts[:, column] = below.sum(1)
            tally.add_(below, alpha=sign)
        return counts
    passed = torch.searchsorted(limits, values, right=True)
    between = values.new_zeros(len(values), width + 1).scatter_add_(1, passed, values.new_ones(()).expand_as(values))
    tally.add_(passed.neg_().add_(width), alpha=sign)
    return between[:, :width].cumsum(1)
