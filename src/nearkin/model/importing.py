"""Anybody's ONNX encoder as a model."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from nearkin import kinds
from nearkin.errors import NearkinError, file_errors
from nearkin.kinds import Kind
from nearkin.model.encoder import Encoder
from nearkin.model.model import Model

Spec = dict[str, Any] | str | os.PathLike[str]


def import_onnx(onnx: str | os.PathLike[str] | bytes, spec: Spec, out: str | os.PathLike[str]) -> Model:
    """Write a model folder, not yet calibrated. `spec` names the kind, its preparation and the licence."""
    kind, license = read_spec(spec)
    if not isinstance(onnx, bytes):
        with file_errors(f"read {onnx}"):
            onnx = Path(onnx).read_bytes()
    dim = Encoder(onnx)(np.ones((2, *kind.shape), np.float32)).shape[1]
    model = Model(kind, dim, onnx, license=license)
    model.save(out)
    return model


def read_spec(spec: Spec) -> tuple[Kind, str | None]:
    """The kind and the licence, from a dict or a JSON file."""
    try:
        with file_errors(f"read {spec}"):
            options = dict(spec if isinstance(spec, dict) else json.loads(Path(spec).read_bytes()))
    except (TypeError, ValueError) as error:
        raise NearkinError(f"A spec is a dict or a file with one JSON object: {error}.") from error
    license = options.pop("license", None)
    return kinds.from_spec(options), license
