from ._best import PeriodicEvaluation
from ._bindings import configured
from ._checkpoints import Checkpointing, Checkpoints
from ._config_files import shipped_configs
from ._iteration import Iteration, Rollouts
from ._logs._recorder import record
from ._opponents._psro import Psro
from ._opponents._self_play import SelfPlay
from ._train import train
from ._trained import load_policy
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
