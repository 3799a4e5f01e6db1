from tf_marl.config.gin_bindings import configured
from tf_marl.config.gin_files import shipped_configs
from tf_marl.data.recorder import record
from tf_marl.runs.checkpoints import Checkpointing, Checkpoints
from tf_marl.runs.loading import load_policy
from tf_marl.seats.psro import Psro
from tf_marl.seats.self_play import SelfPlay

from ._best import PeriodicEvaluation
from ._iteration import Iteration, Rollouts
from ._train import train
from ._updates import Replaying

__all__ = [
    "Checkpointing",
    "Checkpoints",
    "Iteration",
    "PeriodicEvaluation",
    "Psro",
    "Replaying",
    "Rollouts",
    "SelfPlay",
    "configured",
    "load_policy",
    "record",
    "shipped_configs",
    "train",
]
