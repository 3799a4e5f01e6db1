"""The battle as an environment."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError, require_choice, require_count, require_flag, require_range
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games._battle import _combat, _orders, _senses
from tf_marl.environments._games._battle._picture import picture
from tf_marl.environments._games._battle._scenarios import as_scenario
from tf_marl.environments._games._battle._units import Orders, Side, Units, sides, trait
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import EntityRows, Group, Team


class Field(NamedTuple):
    """The state of a battle."""

    units: Units
    destination: tf.Tensor  # [batch, enemies, 2]: where the script heads while it sees nobody.
    time: tf.Tensor  # [batch]


@gin.configurable(module="tf_marl.environments")
class Battle(NativeEnvironment):
    """JaxMARL's SMAX: two armies fight until one is dead, and each unit is an agent.

    The agents `ally_0`, `ally_1`, ... form the group `ally`, and a script plays the enemy, as in `HeuristicEnemySMAX`.
    A side earns the share of the other side's health that is lost, and a bonus for winning. Its living units share
    that equally, so a side's summed return is the one that SMAX gives to each unit. `info` has `battle_won`.

    Args:
      batch_size: The number of copies.
      scenario: One of SMAX's 14, such as `"5m_vs_6m"`, or two lists of units: `(["marine", "marine"], ["zealot"])`.
      two_sided: Whether `enemy_0`, `enemy_1`, ... are agents too, in the group `enemy`. `info` then also has
        `battle_lost`, for the battles that they win.
      enemy_shoots: Whether the script attacks.
      attack_mode: Which of the units in reach the script takes as its next target.
      see_enemy_actions: Whether units see their opponents' last orders.
      walls_cause_death: Whether a unit dies when it touches the edge of the map.
      won_battle_bonus: The reward for winning.
      use_self_play_reward: Whether a side earns only that bonus for a win, and minus the bonus for a loss.
      max_steps: The time limit. As in SMAX, a battle can last one step longer than this.
      observation_type: `"unit_list"` has a row for each other unit. `"conic"` has two for each of 32 directions.
      action_type: `"discrete"` is a masked choice among four moves, stopping, and an attack on each opponent.
        `"continuous"` is four numbers from 0 to 1: the chance to choose a new target, the chance to move and not
        attack, and the length and the angle of a vector along which to move or aim.
      map_width: The width of the map. A marine sees 9 far.
      map_height: Its height.
      world_steps_per_env_step: The ticks of the simulation in each step.
      time_per_step: The seconds in a tick.
    """

    def __init__(
        self,
        batch_size: int = 1,
        scenario: str | Sequence[Sequence[str]] = "2s3z",
        *,
        two_sided: bool = False,
        enemy_shoots: bool = True,
        attack_mode: Literal["closest", "random"] = "closest",
        see_enemy_actions: bool = True,
        walls_cause_death: bool = True,
        won_battle_bonus: float = 1.0,
        use_self_play_reward: bool = False,
        max_steps: int = 100,
        observation_type: Literal["unit_list", "conic"] = "unit_list",
        action_type: Literal["discrete", "continuous"] = "discrete",
        map_width: float = 32,
        map_height: float = 32,
        world_steps_per_env_step: int = 8,
        time_per_step: float = 1 / 16,
    ) -> None:
        require_flag(two_sided=two_sided, enemy_shoots=enemy_shoots, see_enemy_actions=see_enemy_actions)
        require_flag(walls_cause_death=walls_cause_death, use_self_play_reward=use_self_play_reward)
        require_choice("value of `attack_mode`", attack_mode, ["closest", "random"])
        require_choice("value of `observation_type`", observation_type, ["unit_list", "conic"])
        require_choice("value of `action_type`", action_type, ["discrete", "continuous"])
        require_count(max_steps=max_steps, world_steps_per_env_step=world_steps_per_env_step)
        require_range(0, 1e6, won_battle_bonus=won_battle_bonus)
        require_range(8, 1000, map_width=map_width, map_height=map_height)
        require_range(0.001, 1, time_per_step=time_per_step)
        if two_sided and (not enemy_shoots or attack_mode != "closest"):
            raise UsageError("`enemy_shoots` and `attack_mode` set the enemy's script, which `two_sided` replaces.")

        self._scenario = as_scenario(scenario)
        self._allies, self._enemies = self._sides = sides(*self._scenario.sizes)
        self._players = self._sides if two_sided else (self._allies,)
        extent = np.array([map_width, map_height], np.float32)
        self._arena = _combat.Arena(extent, walls_cause_death, world_steps_per_env_step, float(time_per_step))
        self._enemy_shoots, self._attack_mode = enemy_shoots, attack_mode
        self._bonus, self._zero_sum = float(won_battle_bonus), use_self_play_reward
        self._sees_orders, self._conic = see_enemy_actions, observation_type == "conic"
        self._discrete, self._max_steps = action_type == "discrete", max_steps

        count = sum(self._scenario.sizes)
        groups = {
            side.name: self._group(side, _senses.CONIC_SLOTS if self._conic else count - 1) for side in self._players
        }
        super().__init__(Team(groups, state=tf.TensorSpec([count * (_senses.OWN_FEATURES + 2)])), batch_size)

    def reset(self, seed: tf.Tensor) -> Field:
        kind, position = self._scenario.draw(self.batch_size, self._arena.extent, seed)
        no_orders = Orders(tf.zeros_like(position), tf.zeros_like(kind))
        units = _combat.spaced(Units(kind, position, trait("health", kind), tf.zeros(kind.shape), no_orders))
        opposite = self._arena.extent - units.position[:, self._enemies.members]
        return Field(units, opposite, tf.zeros([self.batch_size], tf.int32))

    def step(self, state: Field, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        for_combat, *for_orders = rng.split(seed, 3)
        by_side = [self._orders(state, action, side, own) for side, own in zip(self._sides, for_orders, strict=True)]
        orders = tree.map_structure(lambda *parts: tf.concat(parts, axis=1), *by_side)
        units = _combat.fight(state.units, orders, self._allies.size, self._arena, for_combat)
        return Outcome(
            Field(units, state.destination, state.time + 1),
            {side.name: self._reward(state.units, units, side) for side in self._players},
            terminated=~_stands(units, self._allies) | ~_stands(units, self._enemies),
            truncated=state.time >= self._max_steps,
        )

    def observe(self, state: Field) -> dict[str, Nest]:
        units, extent = state.units, self._arena.extent
        return self.team.observation(
            {x.name: _senses.observation(units, x, extent, self._conic, self._sees_orders) for x in self._players},
            alive={side.name: units.alive[:, side.members] for side in self._players},
            action_mask={side.name: _senses.action_mask(units, side) for side in self._players if self._discrete},
            state=_senses.global_state(units, self._allies.size),
        )

    def info(self, state: Field) -> dict[str, tf.Tensor]:
        keys = {"ally": "battle_won", "enemy": "battle_lost"}
        return {keys[side.name]: self._won(state.units, side) for side in self._players}

    def render(self, state: Field) -> np.ndarray:
        return picture(state.units, self._sides, self._arena.extent)

    def _group(self, side: Side, rows: int) -> Group:
        choice, numbers = BoundedTensorSpec([], tf.int32, 0, side.actions - 1), BoundedTensorSpec([4], tf.float32, 0, 1)
        return Group(
            agents=tuple(f"{side.name}_{index}" for index in range(side.size)),
            observation=tf.TensorSpec([rows * _senses.UNIT_FEATURES + _senses.OWN_FEATURES]),
            action=choice if self._discrete else numbers,
            masked=self._discrete,
            entities=self._entities(side),
        )

    def _entities(self, side: Side) -> tuple[EntityRows, ...]:
        width, comrades, opponents = _senses.UNIT_FEATURES, side.size - 1, len(side.opponents)
        if self._conic:  # A row's place says where its unit is.
            return ()
        attacks = side.actions - opponents if self._discrete else None
        sets = (
            EntityRows("comrades", 0, comrades, width),
            EntityRows("opponents", comrades * width, opponents, width, attacks),
        )
        return tuple(rows for rows in sets if rows.rows)

    def _orders(self, state: Field, action: dict[str, Nest], side: Side, seed: tf.Tensor) -> Orders:
        if side.name not in self.team.groups:
            script = _orders.scripted(state.units, side, state.destination, self._enemy_shoots, self._attack_mode, seed)
            return _orders.from_discrete(script)
        if self._discrete:
            return _orders.from_discrete(action[side.name])
        return _orders.from_continuous(action[side.name], state.units, side, seed)

    def _reward(self, before: Units, after: Units, side: Side) -> tf.Tensor:
        other = self._other(side)
        earned = self._bonus * self._won(after, side)
        if self._zero_sum:
            earned -= self._bonus * self._won(after, other)
        else:
            lost = (before.health - after.health) / trait("health", after.kind)
            earned += tf.reduce_mean(lost[:, other.members], axis=-1)
        # A team's reward is the sum over those who acted, and must not shrink as they die.
        acted = tf.cast(before.alive[:, side.members], tf.float32)
        return earned[:, None] * acted / tf.maximum(tf.reduce_sum(acted, axis=-1, keepdims=True), 1.0)

    def _won(self, units: Units, side: Side) -> tf.Tensor:
        """Returns 1 where only this side has a unit left. If both sides die out in one step, neither has won."""
        return tf.cast(_stands(units, side) & ~_stands(units, self._other(side)), tf.float32)

    def _other(self, side: Side) -> Side:
        return self._enemies if side is self._allies else self._allies


def _stands(units: Units, side: Side) -> tf.Tensor:
    return tf.reduce_any(units.alive[:, side.members], axis=-1)
