"""The batch of each step. It depends on the seed and the step alone, so a resumed run repeats exactly."""

import numpy as np
import torch
from torch import Tensor

from nearkin.kinds import Kind
from nearkin.kinds.drawing import Drawing
from nearkin.metrics.inputs import encode
from nearkin.nn import PKSampler
from nearkin.training.deep.augment import distort, turns_of
from nearkin.training.task import Part

_IDENTITIES, _FEWEST_EACH, _MOST_EACH = 64, 3, 16


class Batches:
    def __init__(self, kind: Kind, part: Part, seed: int, device: torch.device) -> None:
        self._kind, self._rows, self._seed, self._device = kind, part.rows, seed, device
        self._codes = codes = part.dataset.codes
        named = part.dataset.groups
        self._groups = encode(np.where(named == "", codes, -1 - encode(named)))
        self._turns = turns_of(kind.shape) if isinstance(kind, Drawing) else 1
        counts = np.bincount(codes)
        self.classes = len(counts) * self._turns
        each = np.clip(_IDENTITIES * _FEWEST_EACH // len(counts), _FEWEST_EACH, _MOST_EACH)
        self._sampler = PKSampler(codes, _IDENTITIES, int(each), groups=self._groups, seed=seed)
        self._epoch: tuple[int, list[list[int]]] = (-1, [])

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        """Inputs and labels. It seeds torch for the rest of the step."""
        epoch, place = divmod(step, len(self._sampler))
        if self._epoch[0] != epoch:
            self._sampler.set_epoch(epoch)
            self._epoch = epoch, list(self._sampler)
        chosen = self._epoch[1][place]
        rng = np.random.default_rng([self._seed, step])
        torch.manual_seed(rng.integers(2**32))
        # Look-alikes turn together, or they would look alike no longer.
        groups = encode(self._groups[chosen])
        turns = rng.integers(self._turns, size=len(groups))[groups]
        inputs, labels, turned = (
            torch.from_numpy(array).to(self._device, non_blocking=True)
            for array in (
                self._kind.scale(self._rows[chosen]),
                self._codes[chosen] * self._turns + turns,
                turns,
            )
        )
        return distort(inputs, turned) if self._turns > 1 else inputs, labels
