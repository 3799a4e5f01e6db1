from ._check import check
from ._environment import Environment, NativeEnvironment, Outcome, PythonEnvironment
from ._games._battle._game import Battle
from ._games._communication import Reference, SpeakerListener
from ._games._connect_four import ConnectFour
from ._games._foraging import Foraging
from ._games._matrix_game import MatrixGame
from ._games._poker import KuhnPoker, LeducPoker
from ._games._small_tasks import conflicting_tasks, team_tasks
from ._games._spread import Spread
from ._games._steering import steering_tasks
from ._games._tag import Tag
from ._games._warehouse._game import Warehouse
from ._load import from_gymnasium, from_pettingzoo, load
from ._metaworld import metaworld_mt10, metaworld_mt50, metaworld_tasks
from ._options import Adapter
from ._py_environment import PyEnvironment
from ._task_set import TaskSet
from .batching.workers import WorkerError
from .checker.report import Report

__all__ = [
    "Adapter",
    "Battle",
    "ConnectFour",
    "Environment",
    "Foraging",
    "KuhnPoker",
    "LeducPoker",
    "MatrixGame",
    "NativeEnvironment",
    "Outcome",
    "PyEnvironment",
    "PythonEnvironment",
    "Reference",
    "Report",
    "SpeakerListener",
    "Spread",
    "Tag",
    "TaskSet",
    "Warehouse",
    "WorkerError",
    "check",
    "conflicting_tasks",
    "from_gymnasium",
    "from_pettingzoo",
    "load",
    "metaworld_mt10",
    "metaworld_mt50",
    "metaworld_tasks",
    "steering_tasks",
    "team_tasks",
]
