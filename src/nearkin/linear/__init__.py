"""Mahalanobis metrics as scikit-learn transformers: d(x, y) = ‖L(x − y)‖, with L in `components_`."""

from nearkin.linear.closed_form import KISSME, WithinClassWhitening
from nearkin.linear.lmnn import LMNN

__all__ = ["KISSME", "LMNN", "WithinClassWhitening"]
