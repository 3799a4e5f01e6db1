"""Meta-World's robot-arm tasks as a task set."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gin
import gymnasium
import numpy as np

from tf_marl._errors import UsageError, missing_extra, require_count, unknown


@gin.configurable(module="tf_marl.environments")
def metaworld_tasks(
    names: Sequence[str] | None = None, episode_length: int = 500, goals: int | None = None
) -> dict[str, Callable[..., gymnasium.Env[Any, Any]]]:
    """Returns Meta-World tasks for `load` and `--env`. They need the extra `metaworld`.

    Each has 39 inputs, the goal among them, and reports success. An episode starts with random positions for the
    objects and the goal.

    Args:
      names: Such as "reach" or "reach-v3". By default, the tasks of MT10.
      episode_length: The time limit, in steps.
      goals: The number of such starts that each task has, which are the same in every copy, run and evaluation. The
        benchmark's own protocol has 50. By default every episode has a new one, which is harder.
    """
    require_count(episode_length=episode_length, goals=1 if goals is None else goals)
    env_dict = _catalogue()
    names = list(env_dict.MT10_V3) if names is None else names
    if isinstance(names, str) or len(set(names)) < len(names):
        raise UsageError(f"`names` must be a list of different tasks, got {names!r}.")
    tasks: dict[str, Callable[..., gymnasium.Env[Any, Any]]] = {}
    for name in names:
        task_class = env_dict.ALL_V3_ENVIRONMENTS.get(f"{str(name).removesuffix('-v3')}-v3")
        if task_class is None:
            raise unknown("Meta-World task", name, env_dict.ALL_V3_ENVIRONMENTS)
        tasks[name] = functools.partial(_Task, task_class, episode_length, goals)
    return tasks


def metaworld_mt10() -> dict[str, Callable[..., gymnasium.Env[Any, Any]]]:
    """Returns the ten tasks of MT10. The other settings of `metaworld_tasks` apply."""
    return metaworld_tasks(names=None)


def metaworld_mt50() -> dict[str, Callable[..., gymnasium.Env[Any, Any]]]:
    """Returns the fifty tasks of MT50. The other settings of `metaworld_tasks` apply."""
    return metaworld_tasks(names=list(_catalogue().MT50_V3))


def _catalogue() -> Any:
    try:
        from metaworld import env_dict
    except ModuleNotFoundError as error:
        raise missing_extra("Meta-World", "metaworld", error) from error
    return env_dict


class _Task(gymnasium.Wrapper):
    """A task that draws its own goals. A fixed goal is kept as a seed, since Meta-World would first simulate each."""

    def __init__(
        self, task_class: type, episode_length: int, goals: int | None, render_mode: str | None = None
    ) -> None:
        env = task_class(render_mode=render_mode, camera_name="corner")
        env.max_path_length = episode_length
        env.seeded_rand_vec = env._set_task_called = True
        env._freeze_rand_vec = env._partially_observable = False
        del env.sawyer_observation_space  # It is cached, and would clip the goal to zero.
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
        self._goals, self._random = goals, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        # The task's own `reset` ignores its seed.
        self.env.np_random = np.random.default_rng(self._random.integers(self._goals)) if self._goals else self._random
        return self.env.reset()
