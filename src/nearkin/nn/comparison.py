"""Each anchor of a batch against its positives and its negatives.

Positives are few, so they are gathered into a narrow matrix. Negatives stay where they are in the
square one, with every other entry pushed FAR away. A loss then needs no mask as large as the batch
squared, and never lists pairs or triplets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nearkin.errors import NearkinError
from nearkin.nn.inputs import first_order, full_precision, is_readable

# Finite, so that 0 · FAR is 0; and small enough to be scaled in float32.
FAR = 1e30


class Triplets(NamedTuple):
    """Rows of the batch."""

    anchors: Tensor
    positives: Tensor
    negatives: Tensor


class Pairs(NamedTuple):
    """Rows of the batch: pairs that match, then pairs that do not."""

    positive_anchors: Tensor
    positives: Tensor
    negative_anchors: Tensor
    negatives: Tensor


def as_mined(mined: Sequence[Tensor]) -> Triplets | Pairs:
    """Miners of other libraries give the same fields in plain tuples."""
    if len(mined) not in (3, 4):
        raise NearkinError(f"Mined tuples are Triplets (3 index tensors) or Pairs (4), not {len(mined)}.")
    return Triplets(*mined) if len(mined) == 3 else Pairs(*mined)


@dataclass(frozen=True)
class Comparison:
    """Distances or similarities. The references begin with the anchors themselves."""

    positive: Tensor  # (anchors, width), padded
    is_positive: Tensor  # (anchors, width)
    positive_index: Tensor  # (anchors, width): which reference each one is
    negative: Tensor  # (anchors, references); what is no negative holds a distance FAR or a similarity -FAR
    negatives: Tensor  # (anchors,): how many each anchor has

    @property
    def usable(self) -> Tensor:
        """The anchors that have both a positive and a negative."""
        return self.is_positive.any(1) & (self.negatives > 0)


def compare(
    anchors: Tensor,
    references: Tensor | None,
    labels: Tensor,
    mined: Triplets | Pairs | None,
    *,
    euclidean: bool,
) -> Comparison:
    """`labels` are those of the anchors followed by those of any further `references`."""
    index, is_positive, members = _same_label(labels, len(anchors))
    positive, negative = _Split.apply(anchors, references, index, euclidean)
    negatives = len(labels) - members
    if mined is not None:
        pairs = mined if isinstance(mined, Pairs) else Pairs(mined[0], mined[1], mined[0], mined[2])
        chosen = torch.zeros_like(negative, dtype=torch.bool)
        chosen[pairs.positive_anchors, pairs.positives] = True
        chosen[pairs.negative_anchors, pairs.negatives] = True
        is_positive = is_positive & chosen.gather(1, index)
        negatives = chosen.scatter_(1, index, False).sum(1)
        negative = torch.where(chosen, negative, FAR if euclidean else -FAR)
    return Comparison(positive, is_positive, index, negative, negatives)


def _same_label(labels: Tensor, anchors: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each anchor's references of its label, padded with itself; which are not itself; and their number."""
    (ordered, order), own = labels.sort(stable=True), labels[:anchors, None]
    first, last = torch.searchsorted(ordered, own), torch.searchsorted(ordered, own, right=True)
    members, numbers = last - first, torch.arange(len(labels), device=labels.device)
    places = first + numbers[: int(members.max()) if is_readable(labels) else len(labels)]
    rows = numbers[:anchors, None]
    index = torch.where(places < last, order.take(places.clamp_max(len(labels) - 1)), rows)
    return index, index != rows, members[:, 0]


class _Split(torch.autograd.Function):
    """All dot products or distances, split at `index`. It works in place, and backward is one product."""

    @staticmethod
    def forward(
        ctx: Any, anchors: Tensor, references: Tensor | None, index: Tensor, euclidean: bool
    ) -> tuple[Tensor, Tensor]:
        others = anchors if references is None else torch.cat([anchors, references])
        if euclidean:
            others = others - others.mean(0)  # the squares cancel less near the origin
            squares = (others * others).sum(1)
            matrix = (squares[: len(anchors), None] + squares).addmm_(others[: len(anchors)], others.T, alpha=-2)
            matrix.clamp_min_(0).sqrt_()
        else:
            matrix = anchors @ others.T
        gathered = matrix.gather(1, index)
        matrix.scatter_(1, index, FAR if euclidean else -FAR)
        ctx.euclidean = euclidean
        ctx.save_for_backward(others, index, *((gathered, matrix, squares) if euclidean else ()))
        # Older compilers lose the gradient of an output that was changed in place.
        return gathered, matrix.clone() if torch.compiler.is_compiling() else matrix

    @staticmethod
    @first_order
    def backward(ctx: Any, of_gathered: Tensor, of_matrix: Tensor) -> tuple[Tensor, None, None, None]:
        others, index, *distances = ctx.saved_tensors
        count = len(index)
        if ctx.euclidean:
            gathered, matrix, squares = distances
            # Below this a distance is rounding noise, and dividing by it would blow the noise up.
            noise = (squares.mean() * torch.finfo(others.dtype).eps).sqrt_().add_(1e-15)
            of_gathered = of_gathered / gathered.clamp_min(noise)
            slopes = matrix.clamp_min(noise)
            torch.div(of_matrix, slopes, out=slopes)  # next to nothing where it is FAR
        else:
            slopes = of_matrix.scatter(1, index, 0)
        slopes.scatter_add_(1, index, of_gathered)
        among_anchors = slopes[:, :count]
        among_anchors += among_anchors.T.clone(memory_format=torch.contiguous_format)
        with full_precision(others):
            grad = slopes @ others
        if ctx.euclidean:
            grad = (slopes.sum(1, keepdim=True) * others[:count]).sub_(grad)
        return grad, None, None, None
