"""A PyTorch network as a model, through ONNX."""

import copy
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch

from nearkin.errors import NearkinError
from nearkin.kinds import Kind
from nearkin.model import Model
from nearkin.model.encoder import Encoder
from nearkin.model.folder import check_destination
from nearkin.model.importing import Spec, read_spec
from nearkin.neighbors import Array

_TOLERANCE = 1e-3


def export(module: torch.nn.Module, spec: Spec, out: str | os.PathLike[str]) -> Model:
    """Write your own network as a model folder, not yet calibrated. The module itself is not changed.

    `spec` names the kind, its preparation and the licence, as for `import_onnx`.
    """
    kind, license = read_spec(spec)
    check_destination(Path(out))
    model = as_model(module, kind, np.random.default_rng(0).random((5, *kind.shape), np.float32), license)
    model.save(out)
    return model


def as_model(module: torch.nn.Module, kind: Kind, inputs: Array, license: str | None = None) -> Model:
    """Export, and check on `inputs` that onnxruntime gives torch's vectors."""
    module = copy.deepcopy(module).to("cpu", torch.float32).to(memory_format=torch.contiguous_format).eval()
    try:
        with torch.no_grad():
            expected = module(torch.from_numpy(inputs)).flatten(1).numpy()
        onnx = to_onnx(module, kind.shape)
    except Exception as error:  # a network can fail in any way
        raise NearkinError(
            f"The network must turn float32 (batch, {', '.join(map(str, kind.shape))}) into one tensor "
            f"(batch, dim), in operations that ONNX has: {error}"
        ) from error
    gap = np.linalg.norm(Encoder(onnx)(inputs) - expected, axis=1)
    if not np.all(gap <= _TOLERANCE * np.linalg.norm(expected, axis=1)):
        raise NearkinError(
            "The exported network gives other vectors than torch does, so it was not saved. "
            "Look for randomness in eval mode, or for weights that are not finite."
        )
    return Model(kind, expected.shape[1], onnx, license=license)


def to_onnx(module: torch.nn.Module, shape: tuple[int, ...]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that it lacks
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        # An example batch of one would fix the batch size.
        program = torch.onnx.export(
            torch.nn.Sequential(module).eval(),  # one input, whatever the signature of `forward`
            (torch.zeros(2, *shape),),
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program.model_proto.SerializeToString()
