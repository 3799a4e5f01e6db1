from tf_marl.config.gin_bindings import configured
from tf_marl.config.gin_files import shipped_configs
from tf_marl.data.columns import Log
from tf_marl.data.recorder import record
from tf_marl.runs.checkpoints import Checkpointing, Checkpoints
from tf_marl.runs.loading import load_policy, trust
from tf_marl.seats.psro import Psro
from tf_marl.seats.self_play import SelfPlay
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._early_stopping import EarlyStopping
from tf_marl.training._iteration import Iteration, Rollouts
from tf_marl.training._limits.lagrangian import Lagrangian
from tf_marl.training._periodic_evaluation import PeriodicEvaluation
from tf_marl.training._settings import RunSettings
from tf_marl.training._train import train
from tf_marl.training._updates import Replaying

__all__ = [
    "Callback",
    "Checkpointing",
    "Checkpoints",
    "EarlyStopping",
    "Iteration",
    "Lagrangian",
    "Log",
    "PeriodicEvaluation",
    "Psro",
    "Replaying",
    "Rollouts",
    "Run",
    "RunSettings",
    "SelfPlay",
    "configured",
    "load_policy",
    "record",
    "shipped_configs",
    "train",
    "trust",
]
