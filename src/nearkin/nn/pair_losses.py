"""Losses that compare the items of a batch with each other."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from nearkin.nn.comparison import FAR, Comparison, Pairs, Triplets, as_mined, compare
from nearkin.nn.functional import logsumexp, mean_where
from nearkin.nn.inputs import (
    Scalar,
    check_batch,
    check_positive,
    check_scalars,
    first_order,
    full_precision,
    scalar,
    widen,
)


class PairLoss(nn.Module):
    """A subclass says whether it reads distances or similarities, and turns a `Comparison` into a number."""

    euclidean: ClassVar[bool] = False

    def __init__(self, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize

    def forward(
        self,
        embeddings: Tensor,
        labels: Tensor,
        mined: Sequence[Tensor] | None = None,
        *,
        references: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """`mined` narrows the loss to these `Triplets` or `Pairs`.

        `references` are further embeddings and labels to compare the batch with. They get no gradient.
        """
        labels = check_batch(embeddings, labels)
        with full_precision(embeddings):
            anchors, others = widen(embeddings, normalize=self.normalize), None
            if references is not None:
                others = widen(references[0].detach(), normalize=self.normalize).to(anchors)
                labels = torch.cat([labels, references[1].to(labels)])
            return self.from_batch(anchors, others, labels, None if mined is None else as_mined(mined))

    def from_batch(
        self, anchors: Tensor, others: Tensor | None, labels: Tensor, mined: Triplets | Pairs | None
    ) -> Tensor:
        return self.from_comparison(compare(anchors, others, labels, mined, euclidean=self.euclidean))

    def from_comparison(self, pairs: Comparison) -> Tensor:
        raise NotImplementedError


class ContrastiveLoss(PairLoss):
    """Hadsell, Chopra and LeCun, "Dimensionality reduction by learning an invariant mapping", 2006.

    The mean of d² over the positives, plus the mean of (margin − d)² over the negatives inside the
    margin. Separate means keep the many easy negatives from drowning the rest. `squared=False` drops
    both squares.
    """

    euclidean = True

    def __init__(self, margin: Scalar = 1.0, *, squared: bool = True, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_scalars(margin=margin)
        self.margin, self.squared = margin, squared

    def from_comparison(self, pairs: Comparison) -> Tensor:
        return _Contrast.apply(pairs.positive, pairs.negative, pairs.is_positive, scalar(self.margin), self.squared)


class _Contrast(torch.autograd.Function):
    """Each term's slope is its gap, or 1 without the squares; so backward is one pass."""

    @staticmethod
    def forward(ctx: Any, near: Tensor, far: Tensor, is_positive: Tensor, margin: Scalar, squared: bool) -> Tensor:
        near, inside = near * is_positive, (margin - far).relu_()
        counted = inside.sign()
        pulls, pushes = (near, inside) if squared else (is_positive.to(near.dtype), counted)
        positives, negatives = is_positive.count_nonzero().clamp_min_(1), counted.sum().clamp_min_(1)
        ctx.save_for_backward(pulls, pushes, positives, negatives)
        ctx.power = 2 if squared else 1
        return near.flatten() @ pulls.flatten() / positives + inside.flatten() @ pushes.flatten() / negatives

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, Tensor | None, None]:
        pulls, pushes, positives, negatives = ctx.saved_tensors
        grad = grad * ctx.power
        of_far = pushes * (-grad / negatives)
        return pulls * (grad / positives), of_far, None, -of_far.sum() if ctx.needs_input_grad[3] else None, None


class NTXentLoss(PairLoss):
    """Chen et al., "A simple framework for contrastive learning of visual representations", 2020.

    Each positive pair is classified against its anchor's negatives.
    """

    def __init__(self, temperature: Scalar = 0.07, *, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_positive(temperature=temperature)
        self.temperature = temperature

    def from_comparison(self, pairs: Comparison) -> Tensor:
        temperature = scalar(self.temperature)
        rivals = logsumexp(pairs.negative, 1 / temperature)
        return mean_where(softplus(rivals[:, None] - pairs.positive / temperature), pairs.is_positive)


class SupConLoss(PairLoss):
    """Khosla et al., "Supervised contrastive learning", 2020.

    Each positive is classified against all other items, the other positives among them.
    """

    def __init__(self, temperature: Scalar = 0.1, *, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_positive(temperature=temperature)
        self.temperature = temperature

    def from_comparison(self, pairs: Comparison) -> Tensor:
        temperature = scalar(self.temperature)
        logits, positives = pairs.positive / temperature, pairs.is_positive.sum(1)
        everything = torch.logaddexp(_over_positives(logits, pairs), logsumexp(pairs.negative, 1 / temperature))
        losses = everything - (logits * pairs.is_positive).sum(1) / positives.clamp_min(1)
        return mean_where(losses, (positives > 0) & pairs.negatives.any())


class MultiSimilarityLoss(PairLoss):
    """Wang et al., "Multi-similarity loss with general pair weighting for deep metric learning", 2019."""

    def __init__(self, alpha: Scalar = 2.0, beta: Scalar = 50.0, base: Scalar = 0.5, *, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_positive(alpha=alpha, beta=beta)
        check_scalars(base=base)
        self.alpha, self.beta, self.base = alpha, beta, base

    def from_comparison(self, pairs: Comparison) -> Tensor:
        alpha, beta, base = scalar(self.alpha), scalar(self.beta), scalar(self.base)
        pull = softplus(_over_positives(alpha * (base - pairs.positive), pairs)) / alpha
        push = softplus(logsumexp(pairs.negative, beta) - beta * base) / beta
        return (pull + push).mean()


class CircleLoss(PairLoss):
    """Sun et al., "Circle loss: a unified perspective of pair similarity optimization", 2020."""

    def __init__(self, m: Scalar = 0.4, gamma: Scalar = 80.0, *, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_positive(gamma=gamma)
        check_scalars(m=m)
        self.m, self.gamma = m, gamma

    def from_comparison(self, pairs: Comparison) -> Tensor:
        m, gamma = scalar(self.m), scalar(self.gamma)
        positive_weights = (1 + m - pairs.positive.detach()).relu_()
        # Not quite zero, so that an entry at -FAR stays out of the sum.
        negative_weights = (pairs.negative.detach() + m).clamp_min_(1e-12)
        pull = _over_positives(gamma * positive_weights * (1 - m - pairs.positive), pairs)
        push = logsumexp((pairs.negative - m).mul_(negative_weights), gamma)
        return mean_where(softplus(pull + push), pairs.usable)


class LiftedStructureLoss(PairLoss):
    """Song et al., "Deep metric learning via lifted structured feature embedding", 2016.

    Each positive pair must be closer, by the margin, than a soft minimum over the negatives of both ends.
    """

    euclidean = True

    def __init__(self, margin: Scalar = 1.0, *, normalize: bool = True) -> None:
        super().__init__(normalize)
        check_scalars(margin=margin)
        self.margin = margin

    def from_comparison(self, pairs: Comparison) -> Tensor:
        anchors, references = pairs.negative.shape
        closest = logsumexp(pairs.negative, -1.0)
        # A reference beyond the batch has no negatives of its own.
        of_partner = pad(closest, (0, references - anchors), value=-FAR)[pairs.positive_index]
        violations = torch.logaddexp(closest[:, None], of_partner) + scalar(self.margin) + pairs.positive
        return mean_where(violations.relu().square() / 2, pairs.is_positive)


def _over_positives(logits: Tensor, pairs: Comparison) -> Tensor:
    """log Σ exp over each anchor's positives; -FAR where it has none."""
    return logsumexp(torch.where(pairs.is_positive, logits, -FAR))
