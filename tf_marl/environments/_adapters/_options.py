"""The settings of the adapters."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin

from tf_marl._errors import UsageError, require_count, require_positive_or_none


@gin.configurable(module="tf_marl.environments")
@dataclasses.dataclass(frozen=True)
class Adapter:
    """How an environment is made and read. `load` and its relatives take these as keyword arguments.

    Attributes:
      arguments: Keyword arguments for the callable that makes the environment.
      groups: The agents of each group, by name. Other agents are grouped by their role and spaces.
      action_mask: The key of the masks in an agent's observation or `info`, a function `(env, agent) -> mask`,
        or `False` for no masks.
      state: A function `env -> state`, `True` to insist on `env.state()`, or `False` for no global state.
        By default `env.state()` is used, unless it is missing or a full-screen picture, or has only repeated the
        observations, which are then copied.
      alive: For an environment that goes on listing its dead, the key of a flag in an agent's `info`, or a function
        `(env, agent) -> bool`. The environment gets some legal action for such an agent.
      success: The key in `info` that flags success, `True` for "success" or "is_success", or `False` for none.
        By default those two are looked for in the first 200 steps.
      tuple_agents: Whether a Gymnasium environment's `Tuple` spaces hold one entry for each agent.
        By default they do if it returns a list of rewards.
      time_limit: Cuts episodes off after this many steps. Values are bootstrapped there, even if the environment
        calls it a termination.
      render: Whether to ask for `render_mode="rgb_array"`, so that `render()` returns pictures.
      timeout: The seconds that a worker may take to make one copy or to step its copies, or `None` for no limit.
    """

    arguments: Mapping[str, Any] | None = None
    groups: Mapping[str, Sequence[str]] | None = None
    action_mask: str | Callable[[Any, Any], Any] | bool = "action_mask"
    state: Callable[[Any], Any] | bool | None = None
    alive: str | Callable[[Any, Any], bool] | None = None
    success: str | bool | None = None
    tuple_agents: bool | None = None
    time_limit: int | None = None
    render: bool = False
    timeout: float | None = 300.0

    def __post_init__(self) -> None:
        expected: dict[str, tuple[Any, str]] = {
            "arguments": (Mapping | None, "a dict of keyword arguments"),
            "groups": (Mapping | None, "a dict from group names to lists of agents"),
            "action_mask": ((str, bool, Callable), "a key, a function or False"),
            "state": ((bool, Callable, type(None)), "a function, True, False or None"),
            "alive": ((str, Callable, type(None)), "a key, a function or None"),
            "success": (str | bool | None, "a key, True, False or None"),
            "tuple_agents": (bool | None, "True, False or None"),
        }
        for name, (types, wanted) in expected.items():
            if not isinstance(getattr(self, name), types):
                raise UsageError(f"`Adapter.{name}` must be {wanted}, got {getattr(self, name)!r}.")
        if self.time_limit is not None:
            require_count(time_limit=self.time_limit)
        require_positive_or_none(timeout=self.timeout)

    @property
    def _mask_key(self) -> str | None:
        if self.action_mask is True:
            return "action_mask"
        return self.action_mask if isinstance(self.action_mask, str) else None

    @property
    def _success_keys(self) -> tuple[str, ...]:
        if isinstance(self.success, str):
            return (self.success,)
        return () if self.success is False else ("success", "is_success")
