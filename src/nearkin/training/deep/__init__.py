"""The PyTorch loop and the export. It needs the extra `train`."""

from nearkin.errors import require_extra

require_extra("train", "torch", "onnx", "onnxscript")
