"""Colour pictures, for a network that the user brings."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image, ImageOps

from nearkin.kinds.images import ImageKind
from nearkin.neighbors import Array


@dataclass
class Photo(ImageKind):
    """Scaled to cover `size` and cut to it about the centre; then RGB as (pixel - mean) / std."""

    name: ClassVar[str] = "photo"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (255.0, 255.0, 255.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.mean, self.std = (tuple(map(float, np.broadcast_to(each, 3))) for each in (self.mean, self.std))
        if min(self.std) <= 0:
            raise ValueError("std must be above zero")

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, *self.size)

    def render(self, image: Image.Image) -> Array:
        fitted = ImageOps.fit(image, self.size[::-1], Image.Resampling.BILINEAR)
        return np.asarray(fitted.convert("RGB")).transpose(2, 0, 1)

    def scale(self, rows: Array) -> Array:
        mean, std = np.array([self.mean, self.std], np.float32)[:, :, None, None]
        return (rows - mean) / std
