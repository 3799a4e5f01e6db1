"""Finds the `Api` that fits an environment."""

from typing import Any, NamedTuple

import gymnasium
import pettingzoo
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.aec import AecApi
from tf_marl.environments.apis.base import Api
from tf_marl.environments.apis.cycles import Cycles, as_parallel
from tf_marl.environments.apis.env_pool import EnvPoolApi, is_env_pool
from tf_marl.environments.apis.parallel import ParallelApi
from tf_marl.environments.apis.seeding import Seeding
from tf_marl.environments.apis.single import GymnasiumApi, TupleApi
from tf_marl.environments.apis.tf_agents import TimeStepApi, TimeStepEnv
from tf_marl.environments.apis.vector import VectorApi


class Convention(NamedTuple):
    """The details of an environment's interface that only playing it reveals, and a note about them for the user."""

    tuple_agents: bool = False
    resets_alone: bool = True
    revives: bool | None = None
    seeding: Seeding = Seeding()
    note: str = ""
    masks_follow_turns: bool = False


def find_convention(env: Any, adapter: Adapter) -> Convention:
    if isinstance(env, VectorEnv):
        return _vector_convention(_vector_api(env, adapter, resets_alone=True))
    if _may_be_converted(env, adapter):
        return _cycle_convention(as_parallel(env), adapter)
    if not isinstance(env, gymnasium.Env) or isinstance(env, TimeStepEnv) or adapter.tuple_agents is False:
        return Convention()
    both = env.observation_space, env.action_space
    paired = all(isinstance(space, spaces.Tuple | list | tuple) for space in both) and len(both[0]) == len(both[1])  # type: ignore[arg-type]
    if adapter.tuple_agents and not paired:
        raise UsageError("`tuple_agents` needs observation and action spaces that are Tuples of the same length.")
    if not paired or adapter.tuple_agents or TupleApi(env, adapter).rewards_each():
        return Convention(tuple_agents=paired)
    note = (
        f"The spaces are Tuples of {len(both[0])}, but there is one reward, so one agent controls them all. "  # type: ignore[arg-type]
        "`Adapter.tuple_agents = True` makes each an agent with a share of the reward, and `False` ends this note."
    )
    return Convention(note=note if len(both[0]) > 1 else "")  # type: ignore[arg-type]


def _may_be_converted(env: Any, adapter: Adapter) -> bool:
    is_aec = isinstance(env, pettingzoo.AECEnv)
    return is_aec and not adapter.turns and bool(getattr(env, "metadata", {}).get("is_parallelizable"))


def _cycle_convention(env: Any, adapter: Adapter) -> Convention:
    """Finds out whether an agent's mask can be had only in its own turn."""
    api = ParallelApi(env, adapter)
    if not (isinstance(env, Cycles) and api.gives_all_one_mask(api.reset([0])[0])):
        return Convention()
    if adapter.strict:  # Runs of earlier releases are not, and must keep their specs.
        return Convention(masks_follow_turns=True)
    return Convention(note="All agents get one mask. If it follows `agent_selection`, set `Adapter.turns = True`.")


def _vector_api(env: Any, adapter: Adapter, resets_alone: bool) -> VectorApi:
    return (EnvPoolApi if is_env_pool(env) else VectorApi)(env, adapter, resets_alone)


def _vector_convention(api: VectorApi) -> Convention:
    if (api.mode is AutoresetMode.NEXT_STEP and api.adapter.time_limit is None) or api.can_reset_alone():
        return Convention()
    problem = "The vector environment does not honour `reset(options={'reset_mask': ...})`"
    if api.mode is AutoresetMode.DISABLED or api.adapter.time_limit is not None:
        raise UsageError(f"{problem}, so one copy cannot start a new episode while the others go on.")
    return Convention(resets_alone=False)


def open_api(env: Any, adapter: Adapter, convention: Convention) -> Api:
    """Wraps `env` in the `Api` for its interface."""
    api = _api_for(env, adapter, convention)
    api.seeding = convention.seeding
    return api


def _api_for(env: Any, adapter: Adapter, convention: Convention) -> Api:
    if isinstance(env, VectorEnv):
        return _vector_api(env, adapter, convention.resets_alone)
    if isinstance(env, TimeStepEnv):
        return TimeStepApi(env, adapter)
    if isinstance(env, gymnasium.Env):
        return TupleApi(env, adapter) if convention.tuple_agents else GymnasiumApi(env, adapter)
    if isinstance(env, pettingzoo.AECEnv):
        if convention.masks_follow_turns or not _may_be_converted(env, adapter):
            return AecApi(env, adapter)
        env = as_parallel(env)
    if isinstance(env, pettingzoo.ParallelEnv) or hasattr(env, "possible_agents"):
        return ParallelApi(env, adapter, convention.revives)
    raise UsageError(
        "The callable must return a PettingZoo, Gymnasium or tf_marl environment, or a dict from task names to such "
        f"callables. It returned {'None' if env is None else f'a {type(env).__name__}'}."
    )
