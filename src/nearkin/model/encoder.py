"""Running an ONNX encoder."""

import os
from typing import Any

import numpy as np

from nearkin.errors import NearkinError
from nearkin.neighbors import Array, cores, slices

_BATCH_VALUES = 150_000


class Encoder:
    """Made from bytes, so that a model cannot name other files to read."""

    def __init__(self, onnx: bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, when the library loads
        import onnxruntime

        self._onnx = onnx
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = cores()
        # Spinning threads would take the cores from the decoding between two runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session: Any = onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise NearkinError(f"The encoder is not a self-contained ONNX model: {error}") from error
        self._input = self._session.get_inputs()[0]

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Encoder, (self._onnx,)

    def __call__(self, inputs: Array) -> Array:
        size = 1 if self._input.shape[:1] == [1] else max(1, _BATCH_VALUES // inputs[0].size)
        try:
            outputs = [
                self._session.run(None, {self._input.name: inputs[rows]})[0] for rows in slices(len(inputs), size)
            ]
        except Exception as error:
            raise NearkinError(
                f"The encoder takes {self._input.shape} but the spec prepares {list(inputs.shape)}: {error}"
            ) from error
        return np.concatenate(outputs).reshape(len(inputs), -1).astype(np.float32, copy=False)
