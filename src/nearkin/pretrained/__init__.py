"""Models that others trained: the presets, and bases to train from."""

from nearkin.pretrained.presets import PRESETS, is_preset, load

__all__ = ["PRESETS", "is_preset", "load"]
