"""Retrieval, verification and calibration on NumPy arrays."""

from nearkin.metrics.calibration import Calibration, OperatingPoint
from nearkin.metrics.evaluation import Evaluation, evaluate
from nearkin.metrics.fitting import calibrate
from nearkin.metrics.roc import Roc

__all__ = ["Calibration", "Evaluation", "OperatingPoint", "Roc", "calibrate", "evaluate"]
