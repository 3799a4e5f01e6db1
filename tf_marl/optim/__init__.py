"""The updater, and the combiners that merge the gradients of several tasks."""

from tf_marl.optim._combiners import IMTLG, MGDA, CAGrad, Combination, GradientCombiner, Mean, PCGrad
from tf_marl.optim._grad_norm import GradNorm

__all__ = ["IMTLG", "MGDA", "CAGrad", "Combination", "GradNorm", "GradientCombiner", "Mean", "PCGrad"]
