"""Other ways in which the same drawing might have come out."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

_ROTATION, _SHEAR, _SHIFT, _WOBBLE = 0.15, 0.11, 0.075, 0.03
# The mirror images come first: they are all that fits a frame that is not square.
_TURNS = torch.tensor(
    [[[x, 0.0], [0.0, y]] for x in (1, -1) for y in (1, -1)] + [[[0.0, x], [y, 0.0]] for x in (1, -1) for y in (1, -1)]
)


def turns_of(shape: tuple[int, ...]) -> int:
    """A drawing that is turned or mirrored is another drawing, so each identity gives this many."""
    return 8 if shape[-1] == shape[-2] else 4


def distort(images: Tensor, turns: Tensor) -> Tensor:
    """Turn each image as `turns` says, then rotate, stretch, shift and bend it a little."""
    count, _, height, width = images.shape

    def uniform(*shape: int) -> Tensor:
        return torch.rand(count, *shape, device=images.device) * 2 - 1

    angle = _ROTATION * uniform() * min(height / width, width / height)
    cos, sin = angle.cos(), angle.sin()
    rotation = torch.stack([cos, -sin * height / width, sin * width / height, cos], 1).view(count, 2, 2)
    matrix = _TURNS.to(images.device)[turns] @ (rotation + _SHEAR * uniform(2, 2))
    # An affine map is linear, so it can be laid on the coarse grid with the bends and enlarged once.
    coarse = affine_grid(torch.cat([matrix, _SHIFT * uniform(2, 1)], 2), [count, 1, 5, 5], align_corners=True)
    coarse = (coarse + _WOBBLE * torch.randn_like(coarse)).permute(0, 3, 1, 2).contiguous()
    grid = interpolate(coarse, (height, width), mode="bilinear", align_corners=True)
    return grid_sample(images, grid.permute(0, 2, 3, 1), align_corners=True)
