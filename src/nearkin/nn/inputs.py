"""The door of every loss."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from nearkin.errors import NearkinError, expect

Scalar = float | Tensor
"""A hyper-parameter. A tensor of one element gets its gradient, so a `Parameter` is learned."""


def check_batch(embeddings: Tensor, labels: Tensor) -> Tensor:
    """The labels, on the embeddings' device."""
    for each in (embeddings, labels):
        if not isinstance(each, Tensor):
            raise NearkinError(f"Embeddings and labels must be tensors, not a {type(each).__name__}.")
    if embeddings.ndim != 2 or labels.shape != embeddings.shape[:1] or not len(labels):
        raise NearkinError(
            "A loss takes embeddings (batch, dim) and labels (batch,), "
            f"not {tuple(embeddings.shape)} and {tuple(labels.shape)}."
        )
    return labels.to(embeddings.device, torch.long if labels.dtype == torch.bool else None).contiguous()


def check_scalars(**settings: Scalar) -> None:
    for name, value in settings.items():
        expect(name, value, Real | Tensor, "a number")
        if isinstance(value, Tensor) and value.numel() != 1:
            raise NearkinError(f"{name} must be one number, not a tensor of shape {tuple(value.shape)}.")


def check_positive(**settings: Scalar) -> None:
    check_scalars(**settings)
    for name, value in settings.items():
        if not value > 0:
            raise NearkinError(f"{name} must be above zero, not {value}.")


def scalar(value: Scalar) -> Scalar:
    """Return a tensor without its axes and in float32 at least, and a plain number as it is."""
    return widen(value.reshape(())) if isinstance(value, Tensor) else value


def detached(value: Scalar) -> Scalar:
    return value.detach() if isinstance(value, Tensor) else value


def is_readable(tensor: Tensor) -> bool:
    """Reading a value costs a CPU nothing. It would stall a GPU, and break a compiled graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def widen(vectors: Tensor, *, normalize: bool = False) -> Tensor:
    """In float32 at least: half precision cannot tell close distances apart, and its sums overflow."""
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    return _Normalize.apply(vectors) if normalize else vectors


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a backward pass that cannot be differentiated again.

    torch's `once_differentiable` takes such a gradient for a constant, which gives wrong second derivatives.
    """

    def checked(ctx: Any, *gradients: Tensor) -> Any:
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise NearkinError("The losses of nearkin.nn have no second derivatives. Leave create_graph=True out.")
        return backward(ctx, *gradients)

    return checked


class _Normalize(torch.autograd.Function):
    """A third of the operations that autograd would record, which is what a small batch spends its time on."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        # A zero vector has no direction. It keeps its scale, so that its gradient stays small.
        length = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
        unit = vectors / length.masked_fill_(length == 0, 1)
        ctx.save_for_backward(unit, length)
        return unit

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        unit, length = ctx.saved_tensors
        return torch.addcmul(grad, unit, (grad * unit).sum(-1, keepdim=True), value=-1).div_(length)


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    device = like.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()
