"""What training starts from."""

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nearkin.errors import MissingExtraError, NearkinError
from nearkin.model import Model
from nearkin.model.folder import CARD
from nearkin.model.head import Layer
from nearkin.pretrained.hub import Repository
from nearkin.pretrained.presets import PRESETS, SIGNATURE, is_preset, load

if TYPE_CHECKING:
    from nearkin.pretrained.deep.network import Pretrained

DEFAULT_BASES = {"code": "code", "photo": "photo", "signature": SIGNATURE, "text": "text"}


@dataclass(frozen=True)
class Base:
    name: str
    model: Model
    """Its vectors are the features to learn from. The first `dim` of them are the publisher's own vector."""
    dim: int
    network: "Pretrained | None" = None
    """What can be fine-tuned. An ONNX encoder stays frozen."""
    export_seconds: float = 0.0

    @property
    def own_vector(self) -> tuple[Layer, ...]:
        """The head that takes the publisher's vector from the features."""
        if self.dim == self.model.dim:
            return ()
        return (Layer(np.eye(self.dim, self.model.dim, dtype=np.float32), np.zeros(self.dim, np.float32)),)


def open_base(base: Model | str | os.PathLike[str], kind: str | None = None) -> Base:
    """An earlier model, a preset, or a timm or Hugging Face encoder by its name or in a folder."""
    if is_model(base):
        return _frozen(load(base))
    name = str(base)
    if name.lower().endswith(".onnx"):
        raise NearkinError(f"{name} does not say how to prepare its items. Make a model of it with `nearkin import`.")
    if os.path.exists(name) and not is_preset(name) and not Path(name, "config.json").is_file():
        raise NearkinError(f"{name} holds neither a nearkin model nor a config.json of transformers or timm.")
    source = PRESETS[name].trainable if is_preset(name) else name
    if source is None:
        return _frozen(load(name), name)
    try:
        from nearkin.pretrained.deep.loading import NoWeightsError, load_network
    except MissingExtraError as error:
        return _frozen(load(name), name) if is_preset(name) else _as_onnx(Repository.named(source), error)
    repository = Repository.named(source)
    try:
        network = load_network(repository, for_signatures=kind == "signature")
    except NoWeightsError as error:
        return _as_onnx(repository, error)
    if is_preset(name):
        network.kind = PRESETS[name].prepared(network.kind)
    began, model = time.monotonic(), network.to_model(stages=True)
    return Base(str(repository), model, network.dim, network if network.tuned_share else None, time.monotonic() - began)


def is_model(base: Model | str | os.PathLike[str]) -> bool:
    return isinstance(base, Model) or Path(base, CARD).is_file()


def _frozen(model: Model, name: str | None = None) -> Base:
    return Base(name or f"model {model.fingerprint[:12]}", replace(model, calibration=None, training={}), model.dim)


def _as_onnx(repository: Repository, otherwise: NearkinError) -> Base:
    from nearkin.pretrained.sentences import ONNX_FILE, from_published_onnx

    try:
        return _frozen(from_published_onnx(repository), str(repository))
    except NearkinError as error:
        if (repository.folder / ONNX_FILE).is_file():
            raise NearkinError(f"{otherwise} Its ONNX file cannot be used instead: {error}") from error
        raise otherwise from error
