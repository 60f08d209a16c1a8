"""A network trained from scratch, as a candidate."""

from dataclasses import asdict
from math import inf

import torch
from torch import nn

from nearkin.nn import ConvNet
from nearkin.training.deep.batches import Batches
from nearkin.training.deep.checkpoint import Checkpoint
from nearkin.training.deep.export import as_model, to_onnx
from nearkin.training.deep.loop import Loop
from nearkin.training.deep.objective import Objective
from nearkin.training.settings import Budget, Recipe
from nearkin.training.task import Candidate, Task

_DIM = 128
_FINISHING_SECONDS = 3.5


def warm_up(recipe: Recipe) -> None:
    """Check the recipe and the exporter before any time is spent. It also makes the real export quick."""
    with torch.random.fork_rng([]):
        Objective(recipe, 2, 2)
    to_onnx(nn.ReLU().eval(), (1,))


def train_network(task: Task, recipe: Recipe, budget: Budget, checkpoint: Checkpoint) -> Candidate:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dim = recipe.dim or _DIM
    width = checkpoint.fixed("width", _width(budget.seconds * (20 if device.type == "cuda" else 1)))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(recipe.seed)
        network = ConvNet(task.kind.shape, dim, width).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        batches = Batches(task.kind, task.fit, recipe.seed, device)
        objective = Objective(recipe, batches.classes, dim).to(device)
        loop = Loop(network, objective, batches, task, checkpoint)
        loop.run(budget.steps or inf, budget.left() - _FINISHING_SECONDS - 0.02 * budget.seconds)
    model = as_model(network, task.kind, task.kind.scale(task.scored.rows[:5]))
    details = {"loss": objective.name, "mining": objective.mining, "interrupted": loop.interrupted}
    return Candidate("network", model, details | asdict(loop.progress))


def _width(seconds: float) -> int:
    """A wider network ends better, but only where there is time to train it."""
    return 32 if seconds < 100 else 48 if seconds < 600 else 64 if seconds < 2400 else 96
