"""More negatives than a batch holds."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nearkin.errors import expect
from nearkin.nn.inputs import check_positive
from nearkin.nn.pair_losses import PairLoss


class CrossBatchMemory(nn.Module):
    """Wang et al., "Cross-batch memory for embedding learning", 2020, around any pair loss.

    A batch meets itself and the `size` embeddings before it, and is remembered only afterwards, so
    no item is its own positive. Nothing is remembered in `eval()` mode or saved in the `state_dict`.
    """

    embeddings: Tensor | None
    labels: Tensor | None

    def __init__(self, loss: PairLoss, size: int = 1024) -> None:
        super().__init__()
        expect("loss", loss, PairLoss, "a pair loss such as TripletLoss()")
        check_positive(size=size)
        self.loss, self.size = loss, size
        self.register_buffer("embeddings", None, persistent=False)
        self.register_buffer("labels", None, persistent=False)

    def forward(self, embeddings: Tensor, labels: Tensor, mined: Sequence[Tensor] | None = None) -> Tensor:
        """In `mined`, the rows of the memory follow those of the batch, newest batch first."""
        past = None if self.embeddings is None or self.labels is None else (self.embeddings, self.labels)
        loss = self.loss(embeddings, labels, mined, references=past)
        if self.training:
            new = embeddings.detach(), labels.to(embeddings.device)
            old = past or (new[0][:0], new[1][:0])
            self.embeddings, self.labels = (torch.cat(both)[: self.size] for both in zip(new, old, strict=True))
        return loss

    def reset(self) -> None:
        self.embeddings = self.labels = None
