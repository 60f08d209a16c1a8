"""What a model does on some data, as figures and as one self-contained HTML page."""

from nearkin.report.findings import Findings, ModelEvaluation, examine, measure
from nearkin.report.page import write

__all__ = ["Findings", "ModelEvaluation", "examine", "measure", "write"]
