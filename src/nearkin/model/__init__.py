"""The saved model: preparation, encoder, projection and calibration."""

from nearkin.model.decision import Decision
from nearkin.model.importing import import_onnx
from nearkin.model.model import Model

__all__ = ["Decision", "Model", "import_onnx"]
