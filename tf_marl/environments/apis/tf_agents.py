"""An environment with specs and time steps, such as a `PyEnvironment`, behind Gymnasium's interface."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium import spaces

from tf_marl import _readings
from tf_marl._errors import UsageError
from tf_marl.environments.apis.base import LAST, Frame
from tf_marl.environments.apis.single import GymnasiumApi
from tf_marl.nest_utils import Nest


def has_specs(env: Any) -> bool:
    methods = "observation_spec", "action_spec", "reset", "step"
    is_other = isinstance(env, gymnasium.Env) or hasattr(env, "possible_agents")
    return not is_other and all(hasattr(env, name) for name in methods)


class TimeStepEnv(gymnasium.Env):
    """Wraps the environment. It passes other attributes on, so that the functions in `Adapter` can read them."""

    def __init__(self, env: Any) -> None:
        self.env, self._action_spec, self.discount = env, env.action_spec(), 1.0
        self.observation_space = _space(env.observation_spec(), is_action=False)
        self.action_space = _space(self._action_spec, is_action=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with contextlib.suppress(NotImplementedError):
            if seed is not None:
                self.env.seed(seed)
        return _checked(self.env.reset(), "_reset", "restart").observation, self._info()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        own = tree.unflatten_as(self._action_spec, list(map(np.asarray, tree.flatten(action))))
        time_step = _checked(self.env.step(own), "_step", "transition")
        last, discount = bool(time_step.step_type == LAST), np.asarray(time_step.discount).item()
        terminated = last and discount == 0
        self.discount = 1.0 if terminated else discount
        return time_step.observation, time_step.reward, terminated, last and not terminated, self._info()

    def render(self) -> Any:
        return self.env.render("rgb_array")

    def close(self) -> None:
        self.env.close()

    def _info(self) -> dict[str, Any]:
        try:
            return dict(self.env.get_info() or {})
        except NotImplementedError:
            return {}


class TimeStepApi(GymnasiumApi):
    """Plays a `TimeStepEnv`."""

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        frames = super().step(actions)
        if self.env.discount != 1:
            self.note("discount", f"A time step's discount of {self.env.discount:g} is unused. Set `Objective.gamma`.")
        return frames


def _checked(time_step: Any, method: str, maker: str) -> Any:
    if not hasattr(time_step, "step_type"):
        raise UsageError(
            f"The environment's `{method}` must return a time step, as `tf_marl.trajectories.{maker}` makes one, "
            f"got a {type(time_step).__name__}."
        )
    return time_step


def _space(spec: Nest, is_action: bool) -> spaces.Space[Any]:
    if isinstance(spec, Mapping):
        return spaces.Dict([(key, _space(inner, is_action)) for key, inner in spec.items()])
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(inner, is_action) for inner in spec])
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")) or isinstance(spec, spaces.Space):
        raise UsageError(f"A spec must be a `tf.TensorSpec` or a `BoundedTensorSpec`, got {spec!r}.")
    shape, dtype = tuple(spec.shape), np.dtype(getattr(spec.dtype, "as_numpy_dtype", spec.dtype))
    if dtype.kind not in "biuf":
        return spaces.Text(1)  # Which is refused by its name, unless it is left out.
    limits = _readings.limits(dtype)
    low, high = (
        np.broadcast_to(getattr(spec, end, limit), shape).astype(dtype)
        for end, limit in zip(("minimum", "maximum"), limits, strict=True)
    )
    space = spaces.Box(low, high, shape, dtype)
    how = getattr(spec, "layout", None) or ("quantity" if type(spec).__name__ == "QuantitySpec" else None)
    if how is None and dtype.kind != "f":
        few = (float(high.max()) - float(low.min()) + 1) * math.prod(shape) <= _readings.MOST_CATEGORIES
        how = "category" if is_action or (few and dtype in (np.int32, np.int64)) else None
    space.read_as = how  # type: ignore[attr-defined]
    return space
