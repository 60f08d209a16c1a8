"""Networks that embed."""

import math

import torch
from torch import Tensor, nn

from nearkin.nn.inputs import widen


class Siamese(nn.Module):
    """One network for every branch: `siamese(x)` is a tensor, `siamese(a, p, n)` a tuple of three.

    The branches pass through the network together, so that batch normalisation treats them alike.
    """

    def __init__(self, network: nn.Module, *, normalize: bool = True) -> None:
        super().__init__()
        self.network, self.normalize = network, normalize

    def forward(self, *branches: Tensor) -> Tensor | tuple[Tensor, ...]:
        joined = branches[0] if len(branches) == 1 else torch.cat(branches)
        vectors = widen(self.network(joined).flatten(1), normalize=self.normalize)
        return vectors if len(branches) == 1 else vectors.split([len(branch) for branch in branches])


class ConvNet(nn.Module):
    """A small encoder for images of `shape` (channels, height, width) that learns fast on a CPU.

    It strides where others pool, which costs a quarter as much, and keeps a coarse grid to the end:
    where a stroke lies matters.
    """

    def __init__(self, shape: tuple[int, ...], dim: int = 128, width: int = 48) -> None:
        super().__init__()
        channels, *sides = shape
        stem = 16 * math.ceil(width / 48)
        self.layers = nn.Sequential(
            *_convolution(channels, stem, stride=2, size=5),
            *_convolution(stem, width, stride=2),
            *_convolution(width, width),
            *_convolution(width, 2 * width, stride=2),
            *_convolution(2 * width, 2 * width),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.Flatten(),
            nn.Linear(2 * width * math.prod(math.ceil(side / 16) for side in sides), dim, bias=False),
            nn.BatchNorm1d(dim),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


def _convolution(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(True),
    ]
