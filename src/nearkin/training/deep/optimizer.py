"""Muon for the weight matrices and AdamW for the rest. It learns more in a step than AdamW alone."""

from typing import Any, Self

import torch
from torch import Tensor, nn

_MUON_RATE, _ADAM_RATE, _CLASS_RATE, _GENTLE_CLASS_RATE = 0.03, 2e-3, 3e-2, 2e-3
_MOMENTUM, _DECAY, _WARM_UP = 0.9, 0.2, 0.08


class Optimizer:
    """Jordan et al., "Muon: an optimizer for hidden layers in neural networks", 2024.

    torch's own Muon takes no convolutions and always computes in bfloat16, which most CPUs emulate.
    """

    def __init__(self, network: nn.Module, loss: nn.Module, matrices: list[Tensor], rates: tuple[float, float]) -> None:
        """Muon trains the `matrices`. The `rates` are AdamW's, for the network and for the loss's own weights."""
        self._matrices, self._rates = matrices, rates
        self._velocities = [torch.zeros_like(weight) for weight in self._matrices]
        others = [weight for weight in network.parameters() if all(weight is not each for each in self._matrices)]
        groups = [{"params": others}, {"params": [*loss.parameters()]}]
        self._adam = torch.optim.AdamW(groups, weight_decay=0, fused=True)

    @classmethod
    def from_scratch(cls, network: nn.Module, loss: nn.Module) -> Self:
        _, *matrices = (weight for weight in network.parameters() if weight.ndim > 1)
        return cls(network, loss, [*matrices], (_ADAM_RATE, _CLASS_RATE))

    @classmethod
    def gentle(cls, network: nn.Module, loss: nn.Module, rate: float) -> Self:
        """AdamW alone: beside the small batches of fine-tuning, Muon would cost a CPU more than it gains."""
        return cls(network, loss, [], (rate, _GENTLE_CLASS_RATE))

    @torch.no_grad()
    def step(self, progress: float) -> None:
        """The rate rises for a short while, then falls in a line to zero at `progress` 1."""
        scale = max(0.01, min(0.1 + progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP), 1))
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * scale
        self._adam.step()
        self._adam.zero_grad()
        for weight, velocity in zip(self._matrices, self._velocities, strict=True):
            assert weight.grad is not None
            ahead = weight.grad.add_(velocity.mul_(_MOMENTUM).add_(weight.grad), alpha=_MOMENTUM)
            direction = orthogonalize(ahead.flatten(1)).view(weight.shape)
            weight.mul_(1 - _MUON_RATE * scale * _DECAY).sub_(direction, alpha=_MUON_RATE * scale)
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "velocities": self._velocities}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for velocity, saved in zip(self._velocities, state["velocities"], strict=True):
            velocity.copy_(saved)


def orthogonalize(matrix: Tensor) -> Tensor:
    """The matrix with all singular values moved near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T.contiguous()
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
