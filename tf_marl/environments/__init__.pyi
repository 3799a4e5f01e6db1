from ._adapters._load import from_gymnasium, from_pettingzoo, load
from ._adapters._options import Adapter
from ._adapters._workers import WorkerError
from ._communication import Reference, SpeakerListener
from ._environment import Environment, NativeEnvironment, Outcome, PythonEnvironment
from ._spread import Spread

__all__ = [
    "Adapter",
    "Environment",
    "NativeEnvironment",
    "Outcome",
    "PythonEnvironment",
    "Reference",
    "SpeakerListener",
    "Spread",
    "WorkerError",
    "from_gymnasium",
    "from_pettingzoo",
    "load",
]
