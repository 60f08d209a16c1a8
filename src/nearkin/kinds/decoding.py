"""From a file, bytes or an array to an upright image."""

import io
import os
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from nearkin.data import Region
from nearkin.errors import ItemError
from nearkin.neighbors import Array

# Pillow would also hand PostScript to Ghostscript, which no upload should reach.
_FORMATS = ("PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_SUBFILE_TYPE = 254
_MOST_PIXELS, _MOST_FROM_A_CAMERA = 150 * 10**6, 250 * 10**6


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
        if is_file(item):
            with io.BytesIO(item) if isinstance(item, bytes | bytearray) else open(item, "rb") as file:
                image = _open(file if file.seekable() else io.BytesIO(file.read()))
                image.draft(None, (at_least, at_least))
                ImageOps.exif_transpose(image, in_place=True)
                return _flatten(image)
        if isinstance(item, np.ndarray):
            return _flatten(Image.fromarray(_eight_bits(item)))
        if isinstance(item, Image.Image):
            return _flatten(ImageOps.exif_transpose(item))
    except UnidentifiedImageError as error:
        raise ItemError("it is not an image. Use PNG, JPEG, HEIC, WebP, TIFF, BMP, GIF or PGM.") from error
    except IsADirectoryError as error:
        raise ItemError("it is a folder. Give its files; `enroll` takes a folder with --from.") from error
    except Image.DecompressionBombError as error:
        raise ItemError(
            f"it is too large. Scale it down to {_MOST_PIXELS // 10**6} megapixels, "
            f"or {_MOST_FROM_A_CAMERA // 10**6} for JPEG and HEIC."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:
        if getattr(error, "strerror", None):
            raise ItemError(f"{error.strerror}. Check the path.") from error  # type: ignore[union-attr]
        raise ItemError(f"the image is damaged ({error}). Copy or save it again.") from error
    raise ItemError(f"an image is a path, bytes, a PIL image or an array, not a {type(item).__name__}.")


def is_file(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | bytes | bytearray)


def _open(file: BinaryIO) -> Image.Image:
    """A camera's two formats go past `Image.open`, whose own limit would refuse the largest photos of a phone."""
    start = file.read(40)
    file.seek(0)
    if start.startswith(b"\xff\xd8\xff"):
        image: Image.Image = JpegImageFile(file)
    elif start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif", b"msf") and b"avif" not in start:
        from pillow_heif import HeifImageFile

        image = HeifImageFile(file)
    elif start.startswith(b"%PDF"):
        raise ItemError("it is a PDF. Save its page as PNG or JPEG.")
    else:
        image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > (_MOST_PIXELS if image.format in _FORMATS else _MOST_FROM_A_CAMERA):
        raise Image.DecompressionBombError
    if image.format == "TIFF" and _has_more_pages(image):
        raise ItemError("it has several pages. Save each as a file of its own.")
    return image


def _has_more_pages(tiff: Any) -> bool:
    if not tiff.is_animated:
        return False
    tiff.seek(1)
    is_preview = tiff.tag_v2.get(_SUBFILE_TYPE, 0) & 1
    tiff.seek(0)
    return not is_preview


def _flatten(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip, not scale
        pixels = np.asarray(image)
        pixels = (
            np.where(pixels == image.info["transparency"], 65535, pixels) if image.has_transparency_data else pixels
        )
        return Image.fromarray(_eight_bits(pixels if image.mode == "F" else pixels.astype(np.uint16)))
    if image.has_transparency_data:
        flat, clear = Image.new("RGB", image.size, "white"), image if image.mode == "RGBA" else image.convert("RGBA")
        flat.paste(clear, mask=clear)
        return flat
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
