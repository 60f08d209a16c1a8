"""Synthetic signatures, for the demo and the tests. No person wrote them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_WIDTH, _HEIGHT = 240, 100


def sign(writer: int, sample: int, seed: int = 0) -> Image.Image:
    """A writer is a pen that moves right while it swings in loops. Each sample is a little unlike the others."""
    habit, today = np.random.default_rng([seed, writer]), np.random.default_rng([seed, writer, sample + 1])
    t = np.linspace(0, 1, 240)
    rates = habit.uniform([1, 3, 5, 7], [3, 5, 7, 10])
    sizes = habit.uniform(0.3, 1, (2, 4)) * today.normal(1, 0.12, (2, 4))
    phases = habit.uniform(0, 2 * np.pi, (2, 4)) + today.normal(0, 0.18, (2, 4))
    across, down = (sizes[:, :, None] * np.sin(2 * np.pi * rates[:, None] * t + phases[:, :, None])).sum(axis=1)
    slant, tilt = habit.normal(0, 4) + today.normal(0, 1), today.normal(0, 6)
    x = _WIDTH / 2 + (t - 0.5) * 150 * today.normal(1, 0.05) + 8 * across + slant * down
    y = _HEIGHT / 2 + 12 * down + tilt * (t - 0.5)
    image = Image.new("L", (_WIDTH, _HEIGHT), int(today.integers(225, 256)))
    ImageDraw.Draw(image).line(
        np.column_stack([x, y]).ravel().tolist(), int(today.integers(70)), int(today.integers(2, 4))
    )
    return image


def write_signatures(folder: Path, writers: range, samples: int, seed: int = 0) -> Path:
    """One subfolder for each writer."""
    for writer in writers:
        (own := folder / f"writer{writer:03}").mkdir(parents=True)
        for sample in range(samples):
            sign(writer, sample, seed).save(own / f"{sample}.png", compress_level=1)
    return folder
