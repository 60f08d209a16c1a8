"""Losses that compare items with a learned weight for each class. Give their parameters to the optimiser."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from nearkin.errors import NearkinError
from nearkin.nn.comparison import FAR
from nearkin.nn.functional import logsumexp
from nearkin.nn.inputs import (
    Scalar,
    check_batch,
    check_positive,
    check_scalars,
    detached,
    full_precision,
    is_readable,
    scalar,
    widen,
)


class ClassLoss(nn.Module):
    """`weight` has one row for each class, or `sub_centers` adjacent rows. Labels count from zero."""

    def __init__(self, num_classes: int, dim: int, normalize: bool, sub_centers: int = 1) -> None:
        super().__init__()
        check_positive(num_classes=num_classes, dim=dim, sub_centers=sub_centers)
        self.num_classes, self.normalize, self.sub_centers = num_classes, normalize, sub_centers
        self.weight = nn.Parameter(torch.randn(num_classes * sub_centers, dim) / math.sqrt(dim))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        labels = check_batch(embeddings, labels).long()
        self._check(embeddings, labels)
        with full_precision(embeddings):
            vectors = widen(embeddings, normalize=self.normalize)
            return self.from_weights(vectors, widen(self.weight, normalize=self.normalize).to(vectors.dtype), labels)

    def from_weights(self, vectors: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def split(self, vectors: Tensor, weights: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The similarity to the item's own class (batch,), and to all classes with that one at -FAR."""
        own = (weights.unflatten(0, (self.num_classes, -1))[labels] * vectors[:, None]).sum(2).amax(1)
        others = vectors @ weights.T
        if self.sub_centers > 1:
            others = others.unflatten(1, (self.num_classes, -1)).max(2).values
        # Added as a constant, so that backward need not copy the matrix to mask it.
        with torch.no_grad():
            others.scatter_(1, labels[:, None], -FAR)
        return own, others

    def _check(self, embeddings: Tensor, labels: Tensor) -> None:
        if embeddings.shape[1] != self.weight.shape[1]:
            raise NearkinError(f"This loss was made for dim {self.weight.shape[1]}, not {embeddings.shape[1]}.")
        if is_readable(labels) and not (labels.min() >= 0 and labels.max() < self.num_classes):
            raise NearkinError(f"Labels must be class numbers from 0 to {self.num_classes - 1}. Renumber them.")


def _cross_entropy(own: Tensor, others: Tensor, scale: Scalar) -> Tensor:
    return softplus(logsumexp(others, scale) - scale * own).mean()


class NormalizedSoftmaxLoss(ClassLoss):
    """Zhai and Wu, "Classification is a strong baseline for deep metric learning", 2019."""

    def __init__(self, num_classes: int, dim: int, temperature: Scalar = 0.05, *, normalize: bool = True) -> None:
        super().__init__(num_classes, dim, normalize)
        check_positive(temperature=temperature)
        self.temperature = temperature

    def from_weights(self, vectors: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        return _cross_entropy(*self.split(vectors, weights, labels), 1 / scalar(self.temperature))


class CosFaceLoss(ClassLoss):
    """Wang et al., "CosFace: large margin cosine loss for deep face recognition", 2018."""

    def __init__(
        self, num_classes: int, dim: int, margin: Scalar = 0.35, scale: Scalar = 64.0, *, normalize: bool = True
    ) -> None:
        super().__init__(num_classes, dim, normalize)
        check_positive(scale=scale)
        check_scalars(margin=margin)
        self.margin, self.scale = margin, scale

    def from_weights(self, vectors: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        own, others = self.split(vectors, weights, labels)
        return _cross_entropy(own - scalar(self.margin), others, scalar(self.scale))


class ArcFaceLoss(ClassLoss):
    """Deng et al., "ArcFace: additive angular margin loss for deep face recognition", 2019.

    `margin` is in degrees. With `sub_centers`, a class is as near as the nearest of them (Deng et al., 2020).
    """

    def __init__(
        self,
        num_classes: int,
        dim: int,
        margin: Scalar = 28.6,
        scale: Scalar = 64.0,
        sub_centers: int = 1,
        *,
        normalize: bool = True,
    ) -> None:
        super().__init__(num_classes, dim, normalize, sub_centers)
        check_positive(scale=scale)
        check_scalars(margin=margin)
        if 0 < (given := float(detached(margin))) < 1:
            raise NearkinError(
                f"ArcFace's margin is in degrees, and {given:g} would be next to none. For {given:g} radians, "
                f"give {math.degrees(given):.1f}. If you mean less than a degree, set the loss's `margin` afterwards."
            )
        self.margin, self.scale = margin, scale

    def from_weights(self, vectors: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        cos, others = self.split(vectors, weights, labels)
        m = scalar(self.margin) * (math.pi / 180)
        cos_m, sin_m = (m.cos(), m.sin()) if isinstance(m, Tensor) else (math.cos(m), math.sin(m))
        # cos(θ + m) without acos, whose slope is infinite at ±1.
        sin = (1 - cos.square()).clamp_min(torch.finfo(cos.dtype).eps).sqrt()
        # Past θ = π − m it would rise again, and reward a still worse angle.
        own = torch.where(cos >= -cos_m, cos * cos_m - sin * sin_m, cos - m * sin_m)
        return _cross_entropy(own, others, scalar(self.scale))


class ProxyNCALoss(ClassLoss):
    """Movshovitz-Attias et al., "No fuss distance metric learning using proxies", 2017.

    A softmax over −scale · d², with the item's own proxy in the denominator (Teh et al., 2020).
    """

    def __init__(self, num_classes: int, dim: int, scale: Scalar = 1.0, *, normalize: bool = True) -> None:
        super().__init__(num_classes, dim, normalize)
        check_positive(scale=scale)
        self.scale = scale

    def from_weights(self, vectors: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        own, others = self.split(vectors, weights, labels)
        # −d² is 2x·w − |w|², less a term that is the same for every class.
        halves = weights.square().sum(1) / 2
        return _cross_entropy(own - halves[labels], others - halves, 2 * scalar(self.scale))


class ProxyAnchorLoss(ClassLoss):
    """Kim et al., "Proxy anchor loss for deep metric learning", 2020. Each proxy is an anchor for the batch."""

    def __init__(
        self, num_classes: int, dim: int, margin: Scalar = 0.1, alpha: Scalar = 32.0, *, normalize: bool = True
    ) -> None:
        super().__init__(num_classes, dim, normalize)
        check_positive(alpha=alpha)
        check_scalars(margin=margin)
        self.margin, self.alpha = margin, alpha

    def from_weights(self, vectors: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        own, others = self.split(vectors, weights, labels)
        margin, alpha = scalar(self.margin), scalar(self.alpha)
        same = labels[:, None] == labels
        # Each item carries the term of its class's proxy, shared out among the class's items.
        pull = softplus(logsumexp(torch.where(same, margin - own, -FAR), alpha))
        shares = 1 / same.sum(1).to(pull.dtype)
        push = softplus(logsumexp(others, alpha, dim=0) + alpha * margin)
        return (pull * shares).sum() / shares.sum() + push.mean()
