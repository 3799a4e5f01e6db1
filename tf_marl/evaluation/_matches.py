"""Plays the matches of a tournament, with one compilation for all pairs of policies."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.environments import Environment
from tf_marl.evaluation.evaluator import Evaluator
from tf_marl.nest_utils import Nest
from tf_marl.policies import Policy
from tf_marl.policies.script import is_script
from tf_marl.seats.fixed import Source, with_fixed
from tf_marl.teams import Team
from tf_marl.trajectories import PolicyStep, TimeStep


class Match(NamedTuple):
    """The episodes in which the policy `player` had the seat `side`, and `other` had all the rest.

    Attributes:
      returns: `[episodes]`, the player's return for each of its agents.
      others: The same for the other.
    """

    player: str
    other: str
    side: str
    returns: np.ndarray
    others: np.ndarray


class _SwitchPolicy(Policy):
    """Acts as one of several policies. A variable chooses it, so that another choice compiles nothing."""

    def __init__(self, team: Team, options: Sequence[Policy]) -> None:
        state_spec = {str(i): x.policy_state_spec for i, x in enumerate(options) if tree.flatten(x.policy_state_spec)}
        spec = team.time_step_spec(), team.action_spec(), state_spec or ()
        super().__init__(*spec, clip=False, automatic_state_reset=False)
        with self._unnamed():
            self._options, self.choice = tuple(options), tf.Variable(0, dtype=tf.int64, trainable=False)

    def _held(self) -> tuple[Policy, ...]:
        return self._options

    def _get_initial_state(self, batch_size: int | tf.Tensor | None) -> Nest:
        return {key: self._options[int(key)].get_initial_state(batch_size) for key in self.policy_state_spec} or ()

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        def act(index: int) -> tuple[Nest, Nest]:
            key, has_state = str(index), str(index) in policy_state
            action, state, _ = self._options[index].action(time_step, policy_state[key] if has_state else (), seed)
            return action, {**policy_state, key: state} if has_state else policy_state

        branches = [functools.partial(act, index) for index in range(len(self._options))]
        return PolicyStep(*tf.switch_case(tf.cast(self.choice, tf.int32), branches))


class _Entry(NamedTuple):
    """What sits in a seat: a script, or a switch between the policies `names`."""

    source: Source
    names: tuple[str, ...]

    def choose(self, name: str) -> None:
        if isinstance(self.source, _SwitchPolicy):
            self.source.choice.assign(self.names.index(name))


class Schedule:
    """The matches of each player with each other one, from each of `seats`.

    Raises:
      UsageError: A player fits no seat against any other.
    """

    def __init__(
        self, players: Mapping[str, Source], env: Environment, seats: Mapping[str, Sequence[str]], self_play: bool
    ) -> None:
        self._players, self._env, self._seats = players, env, seats
        self._misfits: dict[str, UsageError] = {}
        self._rounds: list[tuple[str, _Entry, _Entry, list[tuple[str, str]]]] = []
        for side, agents in seats.items():
            for ours, theirs in itertools.product(self._entries(agents), self._entries(self._rest(agents))):
                pairs = [(x, y) for x, y in itertools.product(ours.names, theirs.names) if self_play or x != y]
                self._rounds += [(side, ours, theirs, pairs)] if pairs else []
        playing = {name for *_, pairs in self._rounds for pair in pairs for name in pair}
        if idle := [name for name in players if name not in playing]:
            name = next((name for name in idle if name in self._misfits), idle[0])
            raise UsageError(f"{name} can play none of the others. {self._misfits.get(name, '')}".strip())

    def __len__(self) -> int:
        return sum(len(pairs) for *_, pairs in self._rounds)

    def play(self, episodes: int, seed: int) -> Iterator[Match]:
        """Plays each match on the same episodes."""
        for side, ours, theirs, pairs in self._rounds:
            is_own = np.isin(self._env.team.agents, self._seats[side])
            fixed: dict = {self._rest(self._seats[side]): theirs.source}
            evaluator = Evaluator(ours.source, self._env, episodes, seed, sample=False, fixed=fixed)
            for player, other in pairs:
                ours.choose(player)
                theirs.choose(other)
                returns = evaluator().returns.reshape(-1, len(is_own))
                yield Match(player, other, side, returns[:, is_own].mean(1), returns[:, ~is_own].mean(1))

    def _rest(self, agents: Sequence[str]) -> tuple[str, ...]:
        return tuple(agent for agent in self._env.team.agents if agent not in agents)

    def _entries(self, agents: Sequence[str]) -> list[_Entry]:
        """Returns the players that fit a seat. A script is an entry of its own, since the environment calls it."""
        scripts, policies = [], {}
        for name, source in self._players.items():
            if is_script(source):
                scripts.append(_Entry(source, (name,)))
                continue
            try:  # The random actions only fill the other seats, and are never played.
                policies[name], _ = with_fixed(source, self._env, {self._rest(agents): "random"})
            except UsageError as error:
                self._misfits[name] = error
        switch = [_Entry(_SwitchPolicy(self._env.team, list(policies.values())), tuple(policies))] if policies else []
        return switch + scripts
