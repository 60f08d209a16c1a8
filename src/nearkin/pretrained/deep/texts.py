"""Text encoders of transformers and sentence-transformers."""

from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from nearkin.errors import NearkinError
from nearkin.pretrained import sentences
from nearkin.pretrained.deep.network import PADDING, Pretrained
from nearkin.pretrained.hub import Repository

_ACTIVATIONS = {"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU, "GELU": nn.GELU}
_MOST_PADDING = 1.4


class TextNetwork(Pretrained):
    tuned_share = 2 / 3

    def __init__(self, backbone: Any, tokenizer: Any, repository: Repository) -> None:
        kind = sentences.text_kind(repository, tokenizer.backend_tokenizer.to_str().encode())
        super().__init__(kind, repository.license)
        self.backbone = backbone.get_encoder() if backbone.config.is_encoder_decoder else backbone
        self.dense = nn.Sequential(*(_dense(repository, path) for path in sentences.modules(repository, "Dense")))
        self._pooling, self._filler = sentences.pooling(repository), tokenizer.pad_token_id or 0

    def forward(self, tokens: Tensor) -> Tensor:
        """Texts end in `PADDING` while training, and never in the export."""
        if torch.compiler.is_exporting():
            return self._embed(tokens, None)
        lengths, order = (tokens != PADDING).sum(1).sort()
        parts, start = [], 0
        while start < len(tokens):
            # A CPU pays for padding in full, so texts run in groups of like length.
            stop = int((lengths <= _MOST_PADDING * lengths[start]).sum()) if tokens.is_cpu else len(tokens)
            some = tokens[order[start:stop], : int(lengths[stop - 1])]
            parts.append(self._embed(some.masked_fill(some == PADDING, self._filler), some != PADDING))
            start = stop
        return torch.cat(parts)[order.argsort()]

    def probes(self) -> Any:
        return sentences.PROBES

    def _embed(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        states = self.backbone(input_ids=tokens, attention_mask=mask).last_hidden_state
        real = torch.ones_like(tokens, dtype=torch.bool)[..., None] if mask is None else mask[..., None]
        if self._pooling == "mean":
            pooled = (states * real).sum(1) / real.sum(1)
        elif self._pooling == "max":
            pooled = states.masked_fill(~real, -1e4).amax(1)
        elif self._pooling == "last":
            pooled = states.take_along_dim(real.sum(1, keepdim=True) - 1, 1)[:, 0]
        else:
            pooled = states[:, 0]
        return self.dense(pooled)


def _dense(repository: Repository, path: str) -> nn.Module:
    settings = repository.settings(f"{path}/config.json")
    activation = _ACTIVATIONS.get(settings["activation_function"].rpartition(".")[2])
    if activation is None or settings.get("use_residual"):
        raise NearkinError(f"{repository.name} has a layer of a sort that nearkin lacks. Choose another base.")
    linear = nn.Linear(settings["in_features"], settings["out_features"], settings["bias"])
    nn.ModuleDict({"linear": linear}).load_state_dict(load_file(repository.file(f"{path}/model.safetensors")))
    return nn.Sequential(linear, activation())
