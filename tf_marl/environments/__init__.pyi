from ._communication import Reference, SpeakerListener
from ._environment import Environment, NativeEnvironment, Outcome, PythonEnvironment
from ._spread import Spread

__all__ = ["Environment", "NativeEnvironment", "Outcome", "PythonEnvironment", "Reference", "SpeakerListener", "Spread"]
