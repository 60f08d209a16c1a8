"""What the publishers' networks have in common."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from nearkin.kinds import Kind
from nearkin.model import Model
from nearkin.model.graph import spare_unread_tokens
from nearkin.model.quantize import quantized
from nearkin.pretrained.deep.export import as_model

PADDING = -1
"""What fills a batch of texts up to its longest."""


class Pretrained(nn.Module):
    """`forward` gives the publisher's vector."""

    tuned_share: ClassVar[float]
    """How much of the weights, from the end, fine-tuning changes. The rest needs no backward pass."""

    def __init__(self, kind: Kind, license: str | None) -> None:
        super().__init__()
        self.kind, self.license = kind, license

    def features(self, inputs: Tensor) -> Tensor:
        """The publisher's vector, and after it whatever else is worth learning from."""
        return self(inputs)

    def probes(self) -> Any:
        """A few unlike items, on which to check a quantised encoder."""
        raise NotImplementedError

    def check_preparation(self) -> None:
        """Raise a NearkinError if the network would get other inputs from nearkin than from its publisher."""

    @cached_property
    def dim(self) -> int:
        with torch.no_grad():
            return self(torch.from_numpy(self.kind.example_inputs()[:1])).shape[1]

    def train(self, mode: bool = True) -> Self:
        """Never: batches are too small for batch statistics, and dropout costs a CPU more than it gives."""
        return super().train(False)

    def unfreeze_the_end(self) -> None:
        tables = {id(layer.weight) for layer in self.modules() if isinstance(layer, nn.Embedding)}
        weights = [weight for weight in self.parameters() if id(weight) not in tables]
        left = self.tuned_share * sum(weight.numel() for weight in weights)
        self.requires_grad_(False)
        for weight in reversed(weights):
            weight.requires_grad_(left > 0)
            left -= weight.numel()

    def to_model(self, *, stages: bool) -> Model:
        """In ONNX, and in 8 bits where that is safe. With `stages` it gives all the `features`."""
        module = _Features(self) if stages else self
        model = as_model(
            module, self.kind, self.kind.example_inputs(), self.license, batches=self.kind.varies_in_length
        )
        assert model.encoder is not None
        return quantized(replace(model, encoder=spare_unread_tokens(model.encoder)), self.probes())


class _Features(nn.Module):
    def __init__(self, network: Pretrained) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network.features(inputs)
