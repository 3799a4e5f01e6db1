"""The api of a PettingZoo environment whose agents take turns."""

from collections.abc import Sequence
from typing import Any

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.base import Api, Frame


class AecApi(Api):
    """A step is one agent's move. The others are busy, and the steps of those who have left are no steps here."""

    library = "PettingZoo"
    takes_turns = True

    def __init__(self, env: Any, adapter: Adapter) -> None:
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment needs `possible_agents`, the list of all agents that can ever appear.")
        pairs = {key: (env.observation_space(key), env.action_space(key)) for key in env.possible_agents}
        super().__init__(env, adapter, pairs)

    def _reset(self) -> list[Frame]:
        self.env.reset(seed=self._seed())
        return [self._frame({})]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self._reset()
        (action,) = actions[0].values()
        self.env.step(action)
        return [self._frame(dict(self.env.rewards))]

    def _frame(self, rewards: dict[Any, Any]) -> Frame:
        env = self.env
        if strangers := [key for key in rewards if key not in self.agents]:
            raise UsageError(f"`env.rewards` has the keys {strangers}, but the agents are {list(self.agents)}.")
        ended, cut, infos, listed = dict(env.terminations), dict(env.truncations), dict(env.infos), list(env.agents)
        staying = [key for key in listed if not (ended.get(key) or cut.get(key))]
        # Only a value that is bootstrapped needs an agent's last observation.
        observations = {key: env.observe(key) for key in listed if cut.get(key) and key not in staying}
        if not staying:
            return Frame([], observations, infos, rewards, ended, cut)
        for _ in listed:
            if (mover := env.agent_selection) in staying:
                observations[mover] = env.observe(mover)
                return Frame([mover], observations, infos, rewards, ended, cut, [x for x in staying if x != mover])
            env.step(None)
        raise UsageError(f"`agent_selection` stays with {mover!r}, who has left the game. Call `_was_dead_step`.")
