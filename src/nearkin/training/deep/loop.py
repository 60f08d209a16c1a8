"""The training loop: step, score now and then, keep the best weights, stop on time."""

import copy
import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nearkin.errors import CollapseError
from nearkin.neighbors import Array, slices
from nearkin.nn.inputs import widen
from nearkin.training.deep.batches import Batches
from nearkin.training.deep.checkpoint import Checkpoint
from nearkin.training.deep.objective import Objective
from nearkin.training.deep.optimizer import Optimizer
from nearkin.training.settings import Budget
from nearkin.training.task import Task, is_collapsed

log = logging.getLogger(__name__)

_SCORES, _POINTS = 8, 64
_FEWEST_STEPS = 10
_CHECKPOINT_SECONDS = 15


@dataclass
class Progress:
    """How far a run has come. The two curves go into the model's card."""

    steps: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_score: float = -1.0
    losses: list[tuple[int, float, float]] = field(default_factory=list)
    """Step, loss, and the share of active triplets."""
    scores: list[tuple[int, float]] = field(default_factory=list)
    """Step and held-out MAP@R."""


class Loop:
    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        batches: Batches,
        task: Task,
        checkpoint: Checkpoint,
    ) -> None:
        self._network, self._objective, self._batches = network, objective, batches
        self._task, self._checkpoint = task, checkpoint
        self._device = next(network.parameters()).device
        self._optimizer = Optimizer(network, objective)
        self._parts: dict[str, Any] = {
            "network": network,
            "objective": objective,
            "optimizer": self._optimizer,
        }
        self._best: dict[str, Tensor] | None = None
        self.progress, self.interrupted = Progress(), False
        if saved := checkpoint.saved:
            for name, part in self._parts.items():
                part.load_state_dict(saved[name])
            self._best, self.progress = saved["best"], Progress(**saved["progress"])
            log.info("Going on from step %s.", f"{self.progress.steps:,}")

    def run(self, steps: float, budget: Budget, reserve: float) -> None:
        """Train for these steps, or until `reserve` seconds are left. The network ends with its best weights."""
        try:
            self._train(steps, budget.left() - reserve, budget.spent)
        except KeyboardInterrupt:
            if not self.progress.steps:
                raise
            self.interrupted = True
            log.warning("Interrupted: keeping the best network so far. --resume goes on from the last checkpoint.")
            self._score()
        if self._best is None:
            self._checkpoint.path.unlink(missing_ok=True)
            raise CollapseError(
                "The embedding collapsed: all items get the same vector, so the network was not saved. "
                "Check that the items differ, and prefer semihard mining or the default loss to hard mining."
            )
        self._network.load_state_dict(self._best)

    def _train(self, steps: float, seconds: float, clock: Callable[[], float]) -> None:
        progress = self.progress
        started, saved = clock() - progress.seconds, -math.inf

        def share() -> float:
            by_time = min(progress.seconds / max(seconds, 1e-9), progress.steps / _FEWEST_STEPS)
            return max(progress.steps / steps, by_time)

        while (before := share()) < 1:
            inputs, labels = self._batches[progress.steps]
            embeddings = self._embed(inputs)
            loss = self._objective(embeddings, labels)
            loss.backward()
            self._optimizer.step(before)
            progress.steps, progress.seconds = progress.steps + 1, clock() - started

            if int(share() * _POINTS) > int(before * _POINTS):
                active = self._objective.active(embeddings, labels)
                progress.losses.append((progress.steps, round(loss.nan_to_num().item(), 4), round(active, 4)))
            scoring = int(share() * _SCORES) > int(before * _SCORES)
            if scoring and not self._score():
                return
            if scoring or progress.seconds > saved + _CHECKPOINT_SECONDS:
                state = {name: part.state_dict() for name, part in self._parts.items()}
                self._checkpoint.save(state | {"best": self._best, "progress": asdict(progress)})
                saved = progress.seconds
        if not progress.scores:
            self._score()

    def _embed(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 4:
            inputs = inputs.to(memory_format=torch.channels_last)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=_has_bfloat16(self._device)):
            return self._network(inputs)

    def _score(self) -> bool:
        """Score the held-out items, and keep the weights if they are the best. False after a collapse."""
        progress, vectors = self.progress, self._held_out_vectors()
        if is_collapsed(vectors):
            log.warning(
                "The embedding collapsed by step %d. Training stops, and these weights are dropped.",
                progress.steps,
            )
            return False
        score = self._task.score(vectors)
        progress.scores.append((progress.steps, round(score, 4)))
        if score >= progress.best_score:
            self._best = copy.deepcopy(self._network.state_dict())
            progress.best_step, progress.best_score = progress.steps, score
        log.info("Step %s, %.0f s: held-out MAP@R %.1f%%", f"{progress.steps:,}", progress.seconds, 100 * score)
        return True

    @torch.no_grad()
    def _held_out_vectors(self) -> Array:
        kind, rows = self._task.kind, self._task.scored.rows
        self._network.eval()
        parts = [
            self._embed(torch.from_numpy(kind.scale(rows[some])).to(self._device)) for some in slices(len(rows), 192)
        ]
        self._network.train()
        return np.asarray(widen(torch.cat(parts), normalize=True).cpu())


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. It has float32's range, so unlike float16 it needs no scaling of the loss."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
