from ._environment import Environment, NativeEnvironment, Outcome, PythonEnvironment

__all__ = ["Environment", "NativeEnvironment", "Outcome", "PythonEnvironment"]
