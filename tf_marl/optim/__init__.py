"""The updater, schedules, and the combiners that merge the gradients of several tasks."""

from tf_marl.optim._combiners import IMTLG, MGDA, CAGrad, Combination, GradientCombiner, Mean, NashMTL, PCGrad
from tf_marl.optim._famo import FAMO
from tf_marl.optim._grad_norm import GradNorm
from tf_marl.optim._rule import UpdateRule
from tf_marl.optim._trust_region import TrustRegion
from tf_marl.optim._updater import Updater
from tf_marl.optim.schedules import Coefficient, first_values, value_at

__all__ = [
    "FAMO",
    "IMTLG",
    "MGDA",
    "CAGrad",
    "Coefficient",
    "Combination",
    "GradNorm",
    "GradientCombiner",
    "Mean",
    "NashMTL",
    "PCGrad",
    "TrustRegion",
    "UpdateRule",
    "Updater",
    "first_values",
    "value_at",
]
