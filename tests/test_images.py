"""One picture in every form that a camera, a scanner or a program gives it."""

import io
import struct
import unicodedata
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from publishers import product
from toy import saved

from nearkin import Gallery, Model, NearkinError
from nearkin.kinds.decoding import open_image
from nearkin.kinds.photo import Photo

PHOTO, KIND = product(1, 0).resize((142, 100)), Photo((25, 35), stretch=True)
GREY = PHOTO.convert("L")
DEEP = np.asarray(GREY).astype(np.uint16) * 257


def heic(image, **options):
    pillow_heif.from_pillow(image).save(buffer := io.BytesIO(), quality=90, **options)
    return buffer.getvalue()


def turned(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PHOTO.transpose(Image.Transpose.ROTATE_90), format, exif=exif)


def png(samples, colour_type, bits, *chunks):
    """Written by hand, since Pillow writes no colour in 16 bits."""
    rows = (
        np.unpackbits(row.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, -bits:]
        for row in samples.reshape(len(samples), -1)
    )
    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], bits, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + np.packbits(row).tobytes() for row in rows))
    parts = b"IHDR" + header, *chunks, b"IDAT" + pixels, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts
    )


IN_COLOUR = {
    **{name: lambda name=name: saved(PHOTO, name) for name in ("JPEG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")},
    **{f"{name}, turned": lambda name=name: turned(name) for name in ("JPEG", "WEBP", "TIFF")},
    **{f"{name}, CMYK": lambda name=name: saved(PHOTO.convert("CMYK"), name) for name in ("JPEG", "TIFF")},
    "progressive": lambda: saved(PHOTO, "JPEG", progressive=True),
    "with a depth map": lambda: saved(PHOTO, "MPO", save_all=True, append_images=[GREY.copy()]),
    "heic": lambda: heic(PHOTO),
    "lzw": lambda: saved(PHOTO, "TIFF", compression="tiff_lzw"),
    "an open file": lambda: io.BytesIO(saved(PHOTO, "PNG")),
    "a tensor": lambda: torch.tensor(np.asarray(PHOTO) / 255, requires_grad=True),
}
IN_GREY = {
    **{f"{name}, 16 bits": lambda name=name: saved(Image.fromarray(DEEP), name) for name in ("PNG", "TIFF", "PPM")},
    "high byte first": lambda: saved(Image.fromarray(DEEP.astype(">u2")), "TIFF"),
    "floats": lambda: saved(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"),
    "ink as alpha": lambda: saved(
        Image.merge("LA", [GREY.point(lambda _: 0), GREY.point(lambda tone: 255 - tone)]), "PNG"
    ),
}


@pytest.mark.parametrize("form", IN_COLOUR | IN_GREY)
def test_a_photo_is_the_same_in_any_format(form):
    gap = KIND.inputs((IN_COLOUR | IN_GREY)[form]()) - KIND.inputs(PHOTO if form in IN_COLOUR else GREY)
    assert np.abs(gap).mean() < 0.015


@given(
    st.sampled_from([(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (4, 8), (4, 16), (6, 8), (6, 16)]),
    st.integers(1, 9),
)
def test_every_sort_of_png_gives_its_tones_on_white(sort, width):
    colour_type, bits = sort
    samples = np.random.default_rng(width).integers(2**bits, size=(5, width, {0: 1, 2: 3, 4: 2, 6: 4}[colour_type]))
    tones = samples / (2**bits - 1)
    expected = tones[..., :-1] * tones[..., -1:] + 1 - tones[..., -1:] if colour_type >= 4 else tones
    found = np.asarray(open_image(png(samples, colour_type, bits), at_least=9).convert("RGB"))
    assert np.abs(found - 255 * expected).max() < 3


@pytest.mark.parametrize("bits", [1, 4, 8, 16])
def test_a_tone_that_is_named_as_clear_is_white(bits):
    file = png(np.array([[[0], [2**bits - 1]]]), 0, bits, b"tRNS\0\0")
    assert np.asarray(open_image(file, at_least=9)).min() == 255


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_name_in_either_spelling_and_any_case_of_its_extension(tmp_path, form):
    file = tmp_path / "data" / unicodedata.normalize(form, "김/Mummé 1.JPG")
    file.parent.mkdir(parents=True)
    file.write_bytes(saved(PHOTO, "JPEG"))
    with Gallery(tmp_path / "g", Model(KIND, 3 * 25 * 35)) as gallery:
        gallery.enroll_from(tmp_path / "data")
        assert gallery.identities() == ["김"]
        assert gallery.verify(unicodedata.normalize(form, "김"), file, threshold=1e-4)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (lambda: saved(PHOTO, "TIFF", save_all=True, append_images=[GREY.copy()]), "several pages"),
        (lambda: saved(PHOTO, "PDF"), "is a PDF"),
        (lambda: heic(PHOTO)[:-200], "damaged"),
        (lambda: b"", "not an image"),
        (lambda: np.asarray(PHOTO).transpose(2, 0, 1), "channels first"),
    ],
)
def test_what_is_ambiguous_or_no_picture_says_so(item, message):
    with pytest.raises(NearkinError, match=message):
        KIND.inputs(item())
