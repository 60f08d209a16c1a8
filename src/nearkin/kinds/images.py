"""Reading images, for every kind that takes them."""

import io
import os
from abc import abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nearkin.data import Region, Rows
from nearkin.errors import ItemError, NearkinError
from nearkin.kinds.base import Kind
from nearkin.neighbors import Array, cores

# Pillow would also hand PostScript to Ghostscript, which no upload should reach.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_PHONE_FORMATS = ("AVIF", "HEIF")


@dataclass
class ImageKind(Kind):
    chunk: ClassVar[int] = 256
    baseline: ClassVar[str] = "Raw pixels"
    threads_from_pixels: ClassVar[int] = 50_000
    """Small images spend their time in Python, where threads only get in each other's way."""
    size: tuple[int, int]
    """Height and width at the encoder's input."""

    def __post_init__(self) -> None:
        height, width = self.size
        if not all(isinstance(side, int) and 1 <= side <= 4096 for side in self.size):
            raise ValueError(f"size must be [height, width] in pixels, not {self.size!r}")
        self.size = (height, width)

    @property
    def detail(self) -> int:
        """How many pixels a side are enough. A larger JPEG is decoded at a fraction of its size."""
        return 8 * max(self.size)

    @abstractmethod
    def render(self, image: Image.Image) -> Array:
        """One upright image, grey or RGB, as a uint8 array of this kind's shape."""

    def render_item(self, item: Any, image: Image.Image) -> Array:
        """For a kind that may have to read the item again, in more detail."""
        return self.render(image)

    def within(self, items: Any, region: Any) -> Any:
        if region is None:
            return self.collect(items)
        box = tuple(region) if isinstance(region, Iterable) else ()
        if len(box) != 4 or not all(isinstance(each, Integral) for each in box) or min(box) < 0 or not min(box[2:]):
            raise NearkinError(
                f"A region is X,Y,W,H: the left and top edges, width and height in pixels; got {region!r}."
            )
        return [Region(item, tuple(map(int, box))) for item in self.collect(items)]

    def collect(self, items: Any) -> Any:
        if isinstance(items, np.ndarray) and items.dtype.kind not in "OU":
            single = items.ndim <= 2 or (items.ndim == 3 and items.shape[2] in (1, 3, 4))
            return items[None] if single else items
        if isinstance(items, Rows):
            raise NearkinError(f"This model takes images, and {items.origin or 'the table'} has no column of paths.")
        several = isinstance(items, Iterable) and not _is_file(items)
        return [Path(item) if isinstance(item, str) else item for item in (items if several else [items])]

    def plain(self, rows: Array) -> Array:
        step = max(1, max(self.size) // 40)
        return super().plain(rows[:, :, ::step, ::step])

    def convert(self, items: Any) -> tuple[Array, dict[int, str]]:
        rows = np.empty((len(items), *self.shape), np.uint8)
        problems = {}

        def fill(position: int) -> int:
            try:
                image = open_image(items[position], at_least=self.detail)
                rows[position] = self.render_item(items[position], image)
            except ItemError as error:
                problems[position] = str(error)
                return 0
            return image.width * image.height

        if fill(0) < self.threads_from_pixels or len(items) == 1:
            list(map(fill, range(1, len(items))))
        else:
            with ThreadPoolExecutor(cores()) as pool:
                list(pool.map(fill, range(1, len(items))))
        return np.delete(rows, list(problems), axis=0), problems


@dataclass
class ColourKind(ImageKind):
    """The encoder gets RGB as (pixel - mean) / std."""

    chunk: ClassVar[int] = 128
    leeway: ClassVar[float] = 1.0
    """How much the framing of two pictures of one identity differs, as a share of what is usual for photos."""
    symmetric: ClassVar[bool] = False
    """Whether a mirror image is of the same identity."""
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

    def scale(self, rows: Array) -> Array:
        mean, std = np.array([self.mean, self.std], np.float32)[:, :, None, None]
        return (rows - mean) / std


def open_image(item: Any, *, at_least: int) -> Image.Image:
    """A path, bytes, PIL image or array as an upright image in mode L or RGB, on white where it is clear.

    A large JPEG is decoded at a fraction of its size, with `at_least` pixels a side or more.
    """
    if isinstance(item, Region):
        image, (left, top, width, height) = open_image(item.whole, at_least=2**16), item.box
        if left + width > image.width or top + height > image.height:
            raise ItemError(f"the region reaches beyond its {image.width} by {image.height} pixels. Give X,Y,W,H.")
        return image.crop((left, top, left + width, top + height))
    try:
        if _is_file(item):
            with _open(item) as file:
                file.draft(None, (at_least, at_least))
                ImageOps.exif_transpose(file, in_place=True)
                return _flatten(file)
        if isinstance(item, np.ndarray):
            return _flatten(Image.fromarray(_eight_bits(item)))
        if isinstance(item, Image.Image):
            return _flatten(ImageOps.exif_transpose(item))
    except UnidentifiedImageError as error:
        raise ItemError("it is not an image. Use PNG, JPEG, HEIC, WebP, TIFF, BMP, GIF or PGM.") from error
    except Image.DecompressionBombError as error:
        raise ItemError(f"it is too large. {error}") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        if getattr(error, "strerror", None):
            raise ItemError(f"{error.strerror}. Check the path.") from error  # type: ignore[union-attr]
        raise ItemError(f"the image is damaged ({error}). Copy or save it again.") from error
    raise ItemError(f"an image is a path, bytes, a PIL image or an array, not a {type(item).__name__}.")


def _is_file(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | bytes | bytearray)


def _open(item: Any) -> Image.Image:
    source = io.BytesIO(item) if isinstance(item, bytes | bytearray) else item
    try:
        return Image.open(source, formats=_FORMATS)
    except UnidentifiedImageError:
        import pillow_heif

        pillow_heif.register_heif_opener()
        return Image.open(source, formats=_PHONE_FORMATS)


def _flatten(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip, not scale
        pixels = np.asarray(image)
        return Image.fromarray(_eight_bits(pixels if image.mode == "F" else pixels.astype(np.uint16)))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


def _eight_bits(pixels: Array) -> Array:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise ItemError(f"an image array has the shape (height, width) or (height, width, 3), not {pixels.shape}.")
    top = {"b": 1, "f": 1, "i": 255, "u": 65535 if pixels.itemsize == 2 else 255}.get(pixels.dtype.kind)
    if top is None or not (pixels.min() >= 0 and pixels.max() <= top):
        raise ItemError("pixels must be whole numbers from 0 to 255, or floats from 0 to 1. Rescale them.")
    return pixels if pixels.dtype == np.uint8 else np.rint(pixels * np.float32(255 / top)).astype(np.uint8)
