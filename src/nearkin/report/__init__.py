"""What a model does on some data, as figures and as one self-contained HTML page."""

from nearkin.report.findings import Findings, Measured, examine, measure
from nearkin.report.page import write

__all__ = ["Findings", "Measured", "examine", "measure", "write"]
