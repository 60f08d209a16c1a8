"""One step of training, on one process or on all ranks.

Rank 0 runs `train` as one process would: it alone reads, chooses, scores, watches the time and writes. The others
get its network and data, and take their share of each batch that it orders. So they cannot disagree with it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nearkin.errors import NearkinError
from nearkin.model import Model
from nearkin.nn import AcrossRanks
from nearkin.nn.inputs import widen
from nearkin.nn.threads import torch_threads
from nearkin.training.deep import ranks
from nearkin.training.deep.batches import Batches
from nearkin.training.deep.objective import Objective
from nearkin.training.deep.optimizer import Optimizer


@dataclass
class Stepper:
    network: nn.Module
    objective: Objective
    optimizer: Optimizer
    batches: Batches

    def lead(self) -> None:
        """Hand the present state to the other ranks, if there are any."""
        if ranks.place()[1] > 1:
            ranks.tell(self)

    def step(self, number: int, progress: float) -> tuple[Tensor, Tensor, Tensor]:
        """The whole batch's embeddings, labels and loss."""
        rank, count = ranks.place()
        if count > 1 and not rank:
            ranks.tell((number, progress))
        inputs, labels = self.batches.draw(number, rank, count)
        embeddings = self.embed(inputs)
        if count > 1:
            embeddings, labels = AcrossRanks.join(widen(embeddings, normalize=False), labels)
        loss = self.objective(embeddings, labels)
        loss.backward()
        if count > 1:
            self._average_gradients(count)
        self.optimizer.step(progress)
        return embeddings, labels, loss

    def embed(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 4:
            inputs = inputs.to(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=_has_bfloat16(inputs.device)):
            return self.network(inputs)

    def _average_gradients(self, count: int) -> None:
        weights = [*self.network.parameters(), *self.objective.parameters()]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        dist.all_reduce(flat := torch.cat([each.flatten() for each in gradients]) / count)
        for gradient, mean in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))


@torch_threads()
def on_all_ranks(train: Callable[[], Model]) -> Model:
    """Every rank gets the model, or an error."""
    with ranks.together():
        if ranks.place()[0]:
            return _follow()
        try:
            model = train()
        except NearkinError as error:
            ranks.tell(error)
            raise
        with suppress(RuntimeError):  # after Ctrl-C the others are gone
            ranks.tell(model.to_files())
        return model


def _follow() -> Model:
    while not isinstance(order := ranks.hear(), dict):
        if isinstance(order, NearkinError):
            raise order
        if isinstance(order, Stepper):
            stepper, order.batches.device = order, ranks.own_device()
        else:
            stepper.step(*order)
    return Model.from_files(order, "rank 0")


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. It has float32's range, so unlike float16 it needs no scaling of the loss."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
