"""A loss over the batches of all processes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


class AcrossRanks(nn.Module):
    """Any loss, on the batches of all ranks joined in their order. Batches may differ in size.

    Around a network in `DistributedDataParallel`, which averages gradients, it gives the gradient that one process
    gives on the joined batch. The loss's own weights start as rank 0's and stay alike, so keep it outside that
    wrapper. Without a process group it is the loss itself.
    """

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss, self._is_tied = loss, False

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        if _ranks() > 1 and not self._is_tied:
            self._tie_weights()
        return self.loss(*self.join(embeddings, labels))

    @staticmethod
    def join(embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The batches of all ranks, for a miner of your own. Every rank must call it, and backward too."""
        if _ranks() == 1:
            return embeddings, labels
        own = torch.tensor([len(embeddings)], device=embeddings.device)
        sizes = _gathered(own, [1] * _ranks()).tolist()
        return _Gather.apply(embeddings, sizes), _gathered(labels.to(embeddings.device), sizes)

    def _tie_weights(self) -> None:
        for weight in self.loss.parameters():
            dist.broadcast(weight.data, 0)
            if weight.requires_grad:  # every rank has the whole gradient, but rounding and random mining differ
                weight.register_hook(lambda gradient: _summed(gradient) / _ranks())
        self._is_tied = True


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, embeddings: Tensor, sizes: list[int]) -> Tensor:
        context.sizes = sizes
        return _gathered(embeddings, sizes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Without the sum over ranks, the average over ranks would be too small by their number.
        return _summed(gradient).split(context.sizes)[dist.get_rank()], None


def _gathered(rows: Tensor, sizes: list[int]) -> Tensor:
    padded = torch.cat([rows, rows.new_zeros(max(sizes) - len(rows), *rows.shape[1:])])
    parts = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(parts, padded)
    return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])


def _summed(tensor: Tensor) -> Tensor:
    dist.all_reduce(total := tensor.clone(memory_format=torch.contiguous_format))
    return total


def _ranks() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
