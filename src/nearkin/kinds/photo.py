"""Colour pictures of things."""

import io
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from nearkin.kinds.images import ColourKind
from nearkin.neighbors import Array

_THUMBNAIL = (112, 112)


@dataclass
class Photo(ColourKind):
    """Scaled until `size` is the share `crop` of it, and cut to `size` about the centre.

    The steps round as the publishers' libraries do, since a shift of one pixel moves a vector.
    """

    name: ClassVar[str] = "photo"
    crop: float = 1.0
    stretch: bool = False
    """Whether to scale the two sides apart, so that a long picture keeps its ends."""
    resample: str = "bilinear"
    rounding: str = "down"
    """Where the cut goes when the margin is odd: "down" as in transformers, or "even" as in timm."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.25 <= self.crop <= 1:
            raise ValueError(f"crop is the share of a side that is kept, from 0.25 to 1, not {self.crop!r}")
        if str(self.resample).upper() not in Image.Resampling.__members__:
            raise ValueError(f"resample must be such as bilinear or bicubic, not {self.resample!r}")
        if self.rounding not in ("down", "even"):
            raise ValueError(f"rounding must be down or even, not {self.rounding!r}")

    @property
    def detail(self) -> int:
        return int(2 * max(self.size) / self.crop)

    def render(self, image: Image.Image) -> Array:
        wanted, own = np.array(self.size[::-1]), np.array(image.size)
        zooms = np.floor(wanted / self.crop + 1e-6) / own
        scaled = np.floor(own * (zooms if self.stretch else zooms.max()) + 1e-6)
        corner = (np.floor if self.rounding == "down" else np.rint)((scaled - wanted) / 2)
        box = np.minimum([corner, corner + wanted] * (own / scaled), own).ravel()
        cut = image.resize(self.size[::-1], Image.Resampling[self.resample.upper()], tuple(box.tolist()))
        return np.asarray(cut.convert("RGB")).transpose(2, 0, 1)

    def thumbnails(self, rows: Array) -> list[bytes]:
        files = [io.BytesIO() for _ in rows]
        for row, file in zip(rows, files, strict=True):
            image = Image.fromarray(row.transpose(1, 2, 0))
            image.thumbnail(_THUMBNAIL, Image.Resampling.BOX)
            image.save(file, "JPEG")
        return [file.getvalue() for file in files]
