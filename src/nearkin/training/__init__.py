"""Split the data, fit candidates, keep the best on held-out items, and calibrate it."""

from nearkin.training.run import train

__all__ = ["train"]
