"""The door of every loss."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from nearkin.errors import NearkinError


def check_batch(embeddings: Tensor, labels: Tensor) -> Tensor:
    """The labels, on the embeddings' device."""
    if not isinstance(labels, Tensor):
        raise NearkinError(f"Labels must be a tensor of integers, not a {type(labels).__name__}.")
    if embeddings.ndim != 2 or labels.shape != embeddings.shape[:1] or not len(labels):
        raise NearkinError(
            "A loss takes embeddings (batch, dim) and labels (batch,), "
            f"not {tuple(embeddings.shape)} and {tuple(labels.shape)}."
        )
    return labels.to(embeddings.device).contiguous()


def check_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not value > 0:
            raise NearkinError(f"{name} must be above zero, not {value}.")


def widen(vectors: Tensor, *, normalize: bool = False) -> Tensor:
    """In float32 at least: half precision cannot tell close distances apart, and its sums overflow."""
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    return vectors * inverse_length(vectors)[..., None] if normalize else vectors


def inverse_length(vectors: Tensor) -> Tensor:
    """A zero vector has no direction. It keeps its scale, so that its gradient stays small."""
    length = torch.linalg.vector_norm(vectors, dim=-1)
    return 1 / torch.where(length > 0, length, 1)


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(like.device.type, enabled=False)
