"""Losses on explicit tuples, and the reductions that the modules share."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from nearkin.errors import NearkinError
from nearkin.nn.inputs import Scalar, first_order, full_precision, widen

Reduction = Literal["mean", "sum", "none"]


def triplet_loss(a: Tensor, p: Tensor, n: Tensor, margin: Scalar = 0.2, reduction: Reduction = "mean") -> Tensor:
    """max(0, d(a, p) − d(a, n) + margin) for each row. Nothing is normalised."""
    return _reduce((distance(a, p) - distance(a, n) + margin).relu(), reduction)


def contrastive_loss(
    u: Tensor, v: Tensor, same: Tensor | bool, margin: Scalar = 1.0, reduction: Reduction = "mean"
) -> Tensor:
    """d² for a matching pair, max(0, margin − d)² for any other. Nothing is normalised."""
    d = distance(u, v)
    matching = torch.as_tensor(same, device=d.device) > 0
    if matching.ndim and matching.numel() != d.numel():
        raise NearkinError(f"`same` needs one entry for each of the {d.numel()} pairs, not {matching.numel()}.")
    matching = matching.reshape(d.shape) if matching.ndim else matching
    return _reduce(torch.where(matching, d, (margin - d).relu()).square(), reduction)


def similarities(a: Tensor, b: Tensor | None = None) -> Tensor:
    """The cosine of each row of `a` with each row of `b`, or of `a` itself."""
    with full_precision(a):
        return widen(a, normalize=True) @ widen(a if b is None else b, normalize=True).mT


def distance(u: Tensor, v: Tensor) -> Tensor:
    """Row by row. Where two rows are equal, the gradient is zero."""
    return torch.linalg.vector_norm(widen(u) - widen(v), dim=-1)


def mean_where(values: Tensor, counted: Tensor) -> Tensor:
    """The mean of the counted values, or a zero that can be differentiated where there are none."""
    return torch.where(counted, values, 0).sum() / counted.sum().clamp_min(1)


def logsumexp(values: Tensor, scale: Scalar = 1.0, dim: int = 1) -> Tensor:
    """log Σ exp(scale · values), in a third of the passes over memory that torch's own takes.

    A `scale` that is a tensor must be positive and have no axes. Reading its sign would stall a GPU.
    """
    return _LogSumExp.apply(values, scale, dim)


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, scale: Scalar, dim: int) -> Tensor:
        is_positive = isinstance(scale, Tensor) or scale > 0
        peak = values.amax(dim, keepdim=True) if is_positive else values.amin(dim, keepdim=True)
        # Terms this small add nothing, and their denormal products would slow a CPU many times over.
        terms = (values - peak).mul_(scale / math.log(2)).clamp_min_(-72).exp2_()
        total = terms.sum(dim, keepdim=True)
        ctx.save_for_backward(terms, total, peak)
        ctx.scale, ctx.dim = scale, dim
        return (total.log() + peak * scale).squeeze(dim)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        terms, total, peak = ctx.saved_tensors
        grad, of_scale = grad.unsqueeze(ctx.dim), None
        if ctx.needs_input_grad[1]:
            # The slope is the mean of the values under their softmax. They are read back from the clamped terms,
            # because a masked value is so large that even its tiny weight would swamp the mean.
            mean = peak + (terms * terms.log()).sum(ctx.dim, keepdim=True) / (total * ctx.scale)
            of_scale = (grad * mean).sum()
        return terms * (grad * ctx.scale / total), of_scale, None


def with_slopes(value: Tensor, of: Tensor, slopes: Tensor, factor: Tensor) -> Tensor:
    """A `value` that was worked out without autograd, with the gradient `factor · slopes` towards `of`.

    Calls can be nested, for a gradient towards several tensors.
    """
    return _WithSlopes.apply(value, of, slopes, factor)


class _WithSlopes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, of: Tensor, slopes: Tensor, factor: Tensor) -> Tensor:
        ctx.save_for_backward(slopes, factor)
        return value.clone()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        slopes, factor = ctx.saved_tensors
        return grad, slopes * (grad * factor), None, None


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise NearkinError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    if reduction == "none":
        return losses
    return losses.sum() / max(losses.numel(), 1) if reduction == "mean" else losses.sum()
