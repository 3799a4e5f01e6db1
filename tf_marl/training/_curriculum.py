"""`run.env`, through which callbacks change the environments that a run trains in."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl.distributed import RayDriver
from tf_marl.environments import Environment
from tf_marl.environments.history import History
from tf_marl.teams import Team
from tf_marl.training._callbacks import Callback, Run

_SET, _CALL = "set_attr", "call"


class TrainingEnvironment:
    """Every copy of the environment that a run trains in, in this process, in workers or on Ray.

    Attributes:
      team: The environment's `Team`.
      batch_size: The number of copies.
    """

    def __init__(self, copies: Environment | RayDriver, team: Team) -> None:
        self.team, self.batch_size, self._copies = team, copies.batch_size, copies
        # What a resume repeats, in order: the method, the name, and the encoded arguments and keywords.
        self._changes = History[list[Any]]()
        self._latest: dict[str, list[Any]] = {}
        self._has_changed = False

    def set_attr(self, name: str, value: Any) -> None:
        """Sets an attribute of every copy, as a Gymnasium vector environment does. It holds after a resume."""
        change = [_SET, name, _encoded([value], name), _encoded({}, name)]
        self._copies.set_attr(name, value)
        self._note(change)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of every copy, or reads an attribute, and returns each result.

        A method that returns nothing is taken to change the environment, so a resume calls it again.
        """
        results = self._copies.call(name, *args, **kwargs)
        if all(result is None for result in results):
            self._note([_CALL, name, _encoded(list(args), name), _encoded(kwargs, name)])
        return results

    def _note(self, change: list[Any]) -> None:
        self._has_changed |= self._latest.get(change[1]) != change or change[2] == []
        self._latest[change[1]] = change
        self._changes.add(change, sets=change[1] if change[0] == _SET else None)


class Curriculum(Callback):
    """Keeps what callbacks have changed through `run.env` in checkpoints, and repeats it after a resume.

    Attributes:
      changed_at: The environment step of the latest change, or 0.
    """

    def __init__(self, env: TrainingEnvironment) -> None:
        self._env, self.changed_at = env, 0

    def get_state(self) -> dict[str, Any] | None:
        changes = list(self._env._changes)
        state = {"changes": changes, "changed_at": self.changed_at, "has_changed": self._env._has_changed}
        return state if changes else None

    def set_state(self, state: dict[str, Any]) -> None:
        for change in state["changes"]:
            self._env._note(change)
        self.changed_at, self._env._has_changed = state["changed_at"], state["has_changed"]

    def on_train_begin(self, run: Run) -> None:
        for method, name, args, kwargs in self._env._changes:
            getattr(self._env._copies, method)(name, *_decoded(args), **_decoded(kwargs))

    def on_iteration_end(self, run: Run) -> None:
        if self._env._has_changed:
            self.changed_at, self._env._has_changed = run.previous_env_steps, False


def _encoded(value: Any, name: str) -> Any:
    """Returns `value` as JSON can hold it, with the types that JSON lacks spelled out."""
    value = value.numpy() if tf.is_tensor(value) else value
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if type(value) is list:
        return [_encoded(x, name) for x in value]
    if type(value) is tuple:
        return {"tuple": _encoded(list(value), name)}
    if type(value) is dict:
        return {"dict": _encoded([list(pair) for pair in value.items()], name)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return {"array": value.tolist(), "dtype": value.dtype.str, "shape": shape}
    raise UsageError(
        f"A checkpoint cannot hold the {type(value).__name__} that `run.env` got for {name!r}, so a resume would lose "
        "it. Pass numbers, text, arrays, or lists, tuples and dicts of those, and let the environment build the rest."
    )


def _decoded(value: Any) -> Any:
    match value:
        case list():
            return [_decoded(x) for x in value]
        case {"tuple": items}:
            return tuple(_decoded(items))
        case {"dict": pairs}:
            return dict(_decoded(pairs))
        case {"array": values, "dtype": dtype, "shape": shape}:
            return np.array(values, dtype)[()] if shape is None else np.array(values, dtype).reshape(shape)
    return value
