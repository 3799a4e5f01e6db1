"""Level-based foraging (Albrecht and Ramamoorthy 2013), by the rules of `lbforaging` 2.0 (Christianos et al. 2020)."""

from collections.abc import Sequence
from typing import NamedTuple

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError, require_count, require_flag, require_range
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games import _grids
from tf_marl.environments._games._canvas import Canvas
from tf_marl.environments._games._grids import same_cell
from tf_marl.environments._games._particles import joined_observation
from tf_marl.environments._games._slots import in_slots
from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import max_last, sum_last
from tf_marl.specs import BoundedTensorSpec, ImageSpec
from tf_marl.teams import Group, Team

_LOAD = 5
_STRIDES = np.array([[0, 0], *_grids.HEADINGS, [0, 0]], np.int32)
_LIFTERS = 3  # By default, food is no heavier than this many of the weakest players can lift.
_HIGHEST_LEVEL = 1000


class Things(NamedTuple):
    """The players, or the food. Food that is gone has level 0."""

    cell: tf.Tensor  # [batch, things, 2]
    level: tf.Tensor  # [batch, things]


class Meadow(NamedTuple):
    """The state of a game of foraging."""

    players: Things
    food: Things
    grown: tf.Tensor  # [batch]: the sum of the food's levels at the start.
    time: tf.Tensor  # [batch]


@gin.configurable(module="tf_marl.environments")
class Foraging(NativeEnvironment):
    """`lbforaging`'s game: players on a grid collect food, which takes levels that add up to the food's own.

    The players `agent_0`, `agent_1`, ... form the group `agent`. Each stays, moves north, south, west or east, or
    loads the food beside it. The defaults are `Foraging-8x8-2p-2f-v3`. `info` has `food_collected`, the share of the
    food's levels that is gone.

    Args:
      batch_size: The number of copies.
      players: The number of players.
      field_size: The numbers of rows and columns.
      max_num_food: The items of food. There are fewer if they do not fit, since they keep apart and off the edge.
      sight: How many cells far a player sees. `None` is the whole field.
      force_coop: Whether all food has the highest level allowed.
      max_episode_steps: The time limit.
      min_player_level: The lowest level that is drawn for a player: one number, or one for each, dealt at random.
      max_player_level: The highest, in the same form.
      min_food_level: The lowest level of an item of food: one number, or one for each.
      max_food_level: The highest. `None` is the sum of the three lowest levels among the players.
      normalize_reward: Whether to scale rewards so that all the food is worth 1 to the team. Otherwise a player earns
        its level times the food's.
      penalty: What a player loses when it tries to load food that stays too heavy.
      observe_agent_levels: Whether the players' levels are seen.
      grid_observation: Whether a player sees three layers of the cells around it: players, food and free cells.
        Otherwise it sees a list of the row, column and level of each item of food and each player.
    """

    def __init__(
        self,
        batch_size: int = 1,
        *,
        players: int = 2,
        field_size: Sequence[int] = (8, 8),
        max_num_food: int = 2,
        sight: int | None = None,
        force_coop: bool = False,
        max_episode_steps: int = 50,
        min_player_level: int | Sequence[int] = 1,
        max_player_level: int | Sequence[int] = 2,
        min_food_level: int | Sequence[int] = 1,
        max_food_level: int | Sequence[int] | None = None,
        normalize_reward: bool = True,
        penalty: float = 0.0,
        observe_agent_levels: bool = True,
        grid_observation: bool = False,
    ) -> None:
        require_count(players=players, max_num_food=max_num_food, max_episode_steps=max_episode_steps)
        require_range(1, _grids.MOST_THINGS, players=players, max_num_food=max_num_food)
        require_range(0, 1e6, penalty=penalty)
        require_flag(force_coop=force_coop, normalize_reward=normalize_reward)
        require_flag(observe_agent_levels=observe_agent_levels, grid_observation=grid_observation)
        self._shape = _as_shape(field_size)
        _grids.require_room(*self._shape, "`field_size`", players=players)
        if sight is not None:
            require_count(sight=sight)
            require_range(1, _grids.FARTHEST_SIGHT, sight=sight)
        self._sight = max(self._shape) if sight is None else sight

        self._player_levels = _level_ranges("player", players, min_player_level, max_player_level)
        self._follows_players = max_food_level is None
        highest = _HIGHEST_LEVEL if max_food_level is None else max_food_level
        self._food_levels = _level_ranges("food", max_num_food, min_food_level, highest)
        weakest = np.sort(self._player_levels[:, 0])[:_LIFTERS].sum()
        if self._follows_players and self._food_levels[:, 0].max() > weakest:
            raise UsageError(
                f"`min_food_level` must be at most {weakest}, the sum of the players' lowest levels, got "
                f"{min_food_level!r}. For heavier food, set `max_food_level` too."
            )

        self._force_coop, self._time_limit = force_coop, max_episode_steps
        self._normalizes, self._penalty = normalize_reward, float(penalty)
        self._shows_levels, self._shows_grid = observe_agent_levels, grid_observation
        agents = tuple(f"agent_{index}" for index in range(players))
        group = Group(agents, self._observation_spec(), BoundedTensorSpec([], tf.int32, 0, _LOAD))
        super().__init__(Team({"agent": group}), batch_size)

    def reset(self, seed: tf.Tensor) -> Meadow:
        for_cells, for_levels, for_food = rng.split(seed, 3)
        field = _grids.cells(self._shape)
        cell = tf.gather(field, _grids.distinct(self.batch_size, len(self._player_levels), len(field), for_cells))
        for_deal, for_draw = rng.split(for_levels)
        lowest, highest = self._dealt(self._player_levels, for_deal)
        players = Things(cell, _between(lowest, highest, for_draw))
        food = self._grow_food(players, for_food)
        return Meadow(players, food, sum_last(food.level), tf.zeros([self.batch_size], tf.int32))

    def step(self, state: Meadow, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        players, food = self._walk(state, action["agent"]), state.food
        rows, columns = tf.unstack(tf.abs(players.cell[:, None] - food.cell[:, :, None]), axis=-1)
        # [batch, food, players]. Food grows far enough apart that nobody is beside two items.
        lifts = tf.equal(rows + columns, 1) & (food.level[..., None] > 0) & tf.equal(action["agent"], _LOAD)[:, None]
        effort = tf.where(lifts, players.level[:, None], 0)
        strength = sum_last(effort)
        loaded = strength >= food.level

        worth = tf.cast(effort * food.level[..., None], tf.float32)
        if self._normalizes:
            worth /= tf.cast(tf.maximum(strength * state.grown[:, None], 1), tf.float32)[..., None]
        reward = tf.reduce_sum(tf.where(lifts & ~loaded[..., None], -self._penalty, worth), axis=1)
        left = tf.where(loaded, 0, food.level)
        return Outcome(
            Meadow(players, Things(food.cell, left), state.grown, state.time + 1),
            {"agent": reward},
            terminated=tf.equal(sum_last(left), 0),
            truncated=state.time + 1 >= self._time_limit,
        )

    def observe(self, state: Meadow) -> dict[str, Nest]:
        return self.team.observation({"agent": self._layers(state) if self._shows_grid else self._lists(state)})

    def info(self, state: Meadow) -> dict[str, tf.Tensor]:
        left, grown = (tf.cast(levels, tf.float32) for levels in (sum_last(state.food.level), state.grown))
        return {"food_collected": tf.math.divide_no_nan(grown - left, grown)}

    def render(self, state: Meadow) -> np.ndarray:
        first, canvas = tree.map_structure(lambda leaf: np.asarray(leaf)[0], state), Canvas.ruled(*self._shape)
        for things, draw, colour in (first.food, canvas.disc, "crimson"), (first.players, canvas.square, "royalblue"):
            for cell, level in zip(*things, strict=True):
                if level:
                    draw(cell[::-1] + 0.5, 0.38, colour)
                    canvas.text(cell[::-1] + 0.5, str(level), 0.5, "white")
        return canvas.pixels()

    def _observation_spec(self) -> tf.TensorSpec:
        players, food = self._player_levels[:, 1], self._food_levels[:, 1]
        if not self._shows_grid:
            return tf.TensorSpec([3 * len(food) + (2 + self._shows_levels) * len(players)])
        heaviest = np.sort(players)[:_LIFTERS].sum() if self._follows_players else food.max()
        side = 2 * self._sight + 1
        return ImageSpec([3, side, side], tf.float32, 0, max(heaviest, players.max()), "CHW")

    def _dealt(self, ranges: np.ndarray, seed: tf.Tensor) -> list[tf.Tensor]:
        """Shuffles `ranges` in each copy, and returns each thing's lowest and highest level, both `[batch, things]`."""
        if (ranges == ranges[0]).all():
            return tf.unstack(tf.tile(ranges[None], [self.batch_size, 1, 1]), axis=-1)
        return tf.unstack(tf.gather(ranges, _grids.distinct(self.batch_size, len(ranges), len(ranges), seed)), axis=-1)

    def _grow_food(self, players: Things, seed: tf.Tensor) -> Things:
        for_cells, for_deal, for_draw = rng.split(seed, 3)
        lowest, highest = self._dealt(self._food_levels, for_deal)
        if self._follows_players:
            weakest = players.level
            if weakest.shape[1] > _LIFTERS:
                weakest = tf.sort(weakest)[:, :_LIFTERS]
            highest = tf.broadcast_to(sum_last(weakest)[:, None], highest.shape)
        cell, fits = self._place_food(players.cell, for_cells)
        return Things(cell, tf.where(fits, highest if self._force_coop else _between(lowest, highest, for_draw), 0))

    def _place_food(self, taken: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws an open cell for each item of food in turn. Returns the cells, and whether each item found one."""
        inner, count = _grids.cells((self._shape[0] - 2, self._shape[1] - 2)) + 1, len(self._food_levels)
        is_taken = tf.reduce_any(same_cell(taken[:, :, None], inner), axis=1)
        luck = tf.where(is_taken, 0.0, rng.uniform(is_taken.shape, seed))

        def place(item: tf.Tensor, luck: tf.Tensor, chosen: tf.Tensor) -> list[tf.Tensor]:
            best = tf.argmax(luck, axis=-1, output_type=tf.int32)[:, None]
            found = tf.where(tf.gather(luck, best, batch_dims=1) > 0, best, -1)
            rows, columns = tf.unstack(tf.abs(inner - tf.gather(inner, best)), axis=-1)
            return [
                item + 1,
                tf.where(rows + columns <= 2, 0.0, luck),
                tf.where(tf.range(count) == item, found, chosen),
            ]

        start = [tf.constant(0), luck, tf.zeros([self.batch_size, count], tf.int32)]
        chosen = tf.while_loop(lambda item, *_: item < count, place, start)[-1]
        return tf.gather(inner, tf.maximum(chosen, 0)), chosen >= 0

    def _walk(self, state: Meadow, action: tf.Tensor) -> Things:
        """Returns the players after they move. The edge, food, or a rival for the same cell stops a player."""
        here, food = state.players.cell, state.food
        ahead = here + tf.gather(_STRIDES, action)
        food_ahead = max_last(tf.where(same_cell(ahead[:, :, None], food.cell[:, None]), food.level[:, None], 0))
        wanted = tf.where((_grids.inside(ahead, self._shape) & tf.equal(food_ahead, 0))[..., None], ahead, here)
        rivals = sum_last(tf.cast(same_cell(wanted[:, :, None], wanted[:, None]), tf.int32))
        return Things(tf.where(rivals[..., None] > 1, here, wanted), state.players.level)

    def _lists(self, state: Meadow) -> tf.Tensor:
        """Lists visible food in reading order, then the player and the others. Cells count from the view's corner."""
        players, food = state.players, state.food
        corner = tf.maximum(players.cell - self._sight, 0)[:, :, None]
        food_shown = max_last(tf.abs(food.cell[:, None] - players.cell[:, :, None])) <= self._sight
        place = food.cell[..., 0] * self._shape[1] + food.cell[..., 1]
        food_rows = _listed(food, corner, food_shown & (food.level[:, None] > 0), place[:, None])

        # The view of players keeps its full size at the top and left edges, and so reaches farther than that of food.
        view = (2 * self._sight + 1,) * 2
        count = len(self._player_levels)
        order = np.where(np.eye(count), -1, np.arange(count))
        player_rows = _listed(players, corner, _grids.inside(players.cell[:, None] - corner, view), order)
        return joined_observation(food_rows, player_rows[..., : 2 + self._shows_levels])

    def _layers(self, state: Meadow) -> tf.Tensor:
        around = state.players.cell[:, :, None, None] + _grids.window(self._sight)

        def levels(things: Things) -> tf.Tensor:
            """Returns the level of the thing in each cell in view, or 0. If players share a cell, the last shows."""
            cell, level = (field[:, None, None, None] for field in things)
            present = same_cell(around[..., None, :], cell) & (level > 0)
            last = max_last(tf.where(present, tf.range(level.shape[-1]) + 1, 0))
            return tf.gather(tf.pad(things.level, [[0, 0], [1, 0]]), last, batch_dims=1)

        players, food = levels(state.players), levels(state.food)
        free = tf.cast(_grids.inside(around, self._shape) & tf.equal(players + food, 0), tf.int32)
        layers = [players if self._shows_levels else tf.sign(players), food, free]
        return tf.cast(tf.stack(layers, axis=2), tf.float32)


def _listed(things: Things, corner: tf.Tensor, shown: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    """Returns `[batch, players, things, 3]` rows, columns and levels of things shown, by `order`, then (−1, −1, 0)."""
    blank = np.array([-1, -1, 0], np.float32)
    rows = tf.concat([things.cell, things.level[..., None]], axis=-1)[:, None] - tf.pad(corner, [[0, 0]] * 3 + [[0, 1]])
    slot = sum_last(tf.cast(shown[..., None, :] & (order[..., None, :] < order[..., None]), tf.int32))
    return in_slots(tf.cast(rows, tf.float32) - blank, slot, shown, shown.shape[-1]) + blank


def _between(lowest: tf.Tensor, highest: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return lowest + rng.integers(lowest.shape, seed, highest - lowest + 1)


def _as_shape(field_size: Sequence[int]) -> tuple[int, int]:
    if not isinstance(field_size, list | tuple) or len(field_size) != 2:
        raise UsageError(f"`field_size` must be the numbers of rows and columns, such as (8, 8), got {field_size!r}.")
    for side in field_size:
        require_count(3, field_size=side)
    return field_size[0], field_size[1]


def _level_ranges(thing: str, count: int, lowest: int | Sequence[int], highest: int | Sequence[int]) -> np.ndarray:
    """Checks the given levels, and returns the lowest and the highest level of each thing as `[count, 2]`."""
    columns = []
    for name, given in (f"min_{thing}_level", lowest), (f"max_{thing}_level", highest):
        levels = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * count
        if len(levels) != count:
            raise UsageError(f"`{name}` must be one number or a list of {count}, got {given!r}.")
        for level in levels:
            require_count(**{name: level})
            require_range(1, _HIGHEST_LEVEL, **{name: level})
        columns.append(levels)
    if np.any(np.diff(np.array(columns), axis=0) < 0):
        raise UsageError(f"`min_{thing}_level` must not exceed `max_{thing}_level`, got {lowest!r} and {highest!r}.")
    return np.array(columns, np.int32).T
