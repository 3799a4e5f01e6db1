"""Evaluation of a policy on fresh episodes."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError, require_choice, require_count, require_range
from tf_marl.drivers.events import Events
from tf_marl.drivers.quotas import MAX_STEPS, EndlessEpisode, longest_after
from tf_marl.environments import Environment, NativeEnvironment, PythonEnvironment
from tf_marl.environments.making.user_errors import exits_as_errors
from tf_marl.evaluation._result import Evaluation
from tf_marl.evaluation.games import NativeGame, PythonGame
from tf_marl.evaluation.limits import require_limits
from tf_marl.policies import GreedyPolicy, Policy, RandomPolicy, SamplingPolicy
from tf_marl.policies.introspection import has_greedy, unwrapped_policy
from tf_marl.policies.script import scripts_errors
from tf_marl.seats.fixed import Source, with_fixed

MOST_EPISODES = 100_000
_LOG = logging.getLogger("tf_marl")


@gin.configurable(module="tf_marl.evaluation")
class Evaluator:
    """Plays the same episodes at each call, with the policy's present weights. It compiles once.

    The episodes depend on `seed` and the environment, and not on the player, the number of copies or the workers.
    It moves no seed counter, so that evaluating changes nothing of what is learned.

    Args:
      policy: Usually `agent.policy`, or the result of `serving.load`. Agents and tasks are matched by name. It may
        also be `"random"`, or a function that is called as `function(agent, observation)`, in the environment's terms.
      env: A native environment is only read. One in Python is reset and stepped, so do not share it with a driver.
      episodes: How many to play, for each task on a task set.
      seed: Seeds the episodes, and the policy's draws.
      max_steps: Episodes are cut off after this many steps. If none ends before, the result has `reward_per_step`.
      sample: Whether to draw from the distribution of a greedy policy, in place of taking its likeliest action.
      fixed: By the name of an agent or a group, who plays that seat in the policy's place.
      limits: As in `train`. The result shows how far each is kept. Load `env` with their keys as `costs`.

    Raises:
      UsageError: The policy does not fit the environment. The message names the difference.
    """

    def __init__(
        self,
        policy: Source,
        env: Environment,
        episodes: int = 100,
        seed: int = 0,
        *,
        max_steps: int = MAX_STEPS,
        sample: bool = False,
        fixed: Mapping[str, Source] | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        require_limits(limits)
        require_count(episodes=episodes, max_steps=max_steps)
        require_range(1, MOST_EPISODES, episodes=episodes)
        require_choice("value of `sample`", sample, [False, True])
        policy = sampling(policy) if sample else policy
        self._game, self._seed, self._fixed = seeded_game(policy, env, episodes, seed, max_steps, fixed)
        self._team, self._actions, self._limits = env.team, _kind_of_actions(policy), dict(limits or {})
        if not self._limits.keys() <= set(env._cost_keys):
            raise UsageError(f"To measure these limits, load the environment with `costs={list(self._limits)}`.")

    def __call__(self) -> Evaluation:
        """Plays the episodes."""
        result = self._play()
        if result.unfinished and not result.endless:
            _LOG.warning(
                "Warning: %d of the episodes had not ended after %s steps, and count with what they had earned.",
                result.unfinished,
                f"{result.lengths.max():,}",
            )
        return result

    def _change(self, seed: int, episodes: int, max_steps: int) -> None:
        """Makes later calls play other episodes, without compiling again.

        A native environment's episodes also depend on how many play at once, which the constructor's `episodes` fixed.
        """
        self._seed, self._game.episodes, self._game.max_steps = rng.as_seed(seed, "evaluation"), episodes, max_steps

    def _play(self) -> Evaluation:
        """Plays the episodes, without a warning of those that `max_steps` cuts off."""
        with scripts_errors(), exits_as_errors():
            played = self._game.play(self._seed)
        episodes = self._game.episodes
        rows = [np.flatnonzero(played.task == task)[:episodes] for task in range(len(self._team.tasks) or 1)]
        if any(len(own) < episodes for own in rows):
            raise UsageError("Each task needs an equal, fixed block of the environment's copies, as in a `TaskSet`.")
        played = tree.map_structure(lambda leaf: leaf[np.stack(rows)], played)
        _, returns, lengths, successes, games, unfinished, truncated, info = played
        if isinstance(self._game, PythonGame):
            info = Events(len(rows)).filled(info, np.ones(lengths.shape, bool))
            # A `PythonEnvironment` tells a cost only at an episode's end, which none may have reached.
            info |= {key: np.zeros(lengths.shape) for key in self._limits if np.isnan(info.get(key, np.nan)).all()}
        # Not exactly, since a matrix product may round its rows differently.
        same_game = episodes > 1 and np.allclose(games, games[:, :1], rtol=1e-7, atol=0)
        same_game = bool(same_game and np.allclose(returns, returns[:, :1], rtol=1e-5, atol=0))
        outcome = returns, lengths, successes, info, self._actions, same_game
        ends: dict[str, Any] = {"truncated": truncated, "unfinished": int(unfinished.sum())}
        return Evaluation(
            self._team, *outcome, fixed=self._fixed, endless=bool(unfinished.all()), limits=self._limits, **ends
        )


def evaluate(
    policy: Source,
    env: Environment,
    episodes: int = 100,
    seed: int = 0,
    *,
    max_steps: int = MAX_STEPS,
    sample: bool = False,
    baselines: bool = False,
    fixed: Mapping[str, Source] | None = None,
    limits: Mapping[str, float] | None = None,
) -> Evaluation:
    """Plays exactly `episodes` episodes, for each task on a task set. The arguments are those of `Evaluator`.

    With `baselines`, the same seeds are also played by a random team, and by the policy in its other action mode,
    sampled or greedy, if that gives other results.
    """
    # Left at their defaults, they are gin's to set.
    chosen: dict[str, Any] = {"sample": True} if sample else {}
    chosen |= {} if max_steps == MAX_STEPS else {"max_steps": max_steps}
    result = Evaluator(policy, env, episodes, seed, fixed=fixed, limits=limits, **chosen)()
    if not baselines:
        return result
    drawing, found = sampling(policy), {}
    action_modes = [GreedyPolicy(drawing), drawing] if isinstance(drawing, Policy) and has_greedy(drawing) else []
    longest = int(result.lengths.max())
    patience = longest if result.endless else longest_after(longest)
    for other in *action_modes, RandomPolicy(env.time_step_spec(), env.action_spec()):
        if (name := _kind_of_actions(other)) == result.actions:
            continue
        try:
            evaluator = Evaluator(other, env, episodes, seed, max_steps=patience, sample=False, fixed=fixed)
            baseline = evaluator._play()
            if baseline.unfinished and not result.endless:
                raise EndlessEpisode.after(patience)
        except Exception as error:  # Many an environment is never finished by random play, or breaks under it.
            _LOG.warning("Warning: there is no result for %s actions. %s", name, str(error).strip().split("\n")[-1])
            continue
        if name == "random" or not np.array_equal(baseline.returns, result.returns):
            found[name] = baseline
    return dataclasses.replace(result, baselines=found)


def sampling(policy: Any) -> Any:
    """Returns the policy inside a `GreedyPolicy` or a `SamplingPolicy`. Any other player stays as it is."""
    return unwrapped_policy(policy) if isinstance(policy, GreedyPolicy | SamplingPolicy) else policy


def _kind_of_actions(policy: Source) -> str:
    if not isinstance(policy, Policy):
        return "scripted" if callable(policy) else "random"
    return "greedy" if isinstance(policy, GreedyPolicy) else "random" if type(policy) is RandomPolicy else "sampled"


def seeded_game(
    policy: Source, env: Any, episodes: int, seed: int, max_steps: int, fixed: Mapping[str, Source] | None
) -> tuple[NativeGame | PythonGame, tf.Tensor, tuple[str, ...]]:
    """Returns the game, its seed, and the agents in its fixed seats."""
    require_count(-(2**63), seed=seed)
    if not isinstance(env, NativeEnvironment | PythonEnvironment):
        raise UsageError(
            f"Expected a tf_marl environment, got {type(env).__name__}. `tf_marl.environments.load` makes one."
        )
    kind: Any = NativeGame if isinstance(env, NativeEnvironment) else PythonGame
    whole, taken = with_fixed(policy, env, fixed or {})
    return kind(whole, env, episodes, max_steps), rng.as_seed(seed, "evaluation"), taken
