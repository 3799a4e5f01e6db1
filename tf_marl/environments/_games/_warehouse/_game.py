"""The warehouse as an environment."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError, require_choice, require_count, require_range
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games import _grids
from tf_marl.environments._games._canvas import Canvas
from tf_marl.environments._games._warehouse._floor import EMPTY, REQUESTED, SHELF, Plan, Robots
from tf_marl.environments._games._warehouse._sensors import DEFAULT_LAYERS, Sensors
from tf_marl.environments._games._warehouse._traffic import who_moves
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

_FORWARD, _TOGGLE_LOAD = 1, 4
# The heading that each action leads to from each heading. Action 2 turns left, and 3 right.
_TURNED = np.array([[0, 1, 2, 3], [0, 1, 2, 3], [2, 3, 1, 0], [3, 2, 0, 1], [0, 1, 2, 3]], np.int32)
_TINY = (1, 3, 8)


class Stock(NamedTuple):
    """The state of a warehouse."""

    robots: Robots
    shelves: tf.Tensor  # [batch, cells]: `EMPTY`, `SHELF` or `REQUESTED`, whether the shelf stands or is carried.
    deliveries: tf.Tensor  # [batch]
    idle: tf.Tensor  # [batch]: the steps since the last delivery.
    time: tf.Tensor  # [batch]


@gin.configurable(module="tf_marl.environments")
class Warehouse(NativeEnvironment):
    """`rware`'s game: robots carry requested shelves to a goal, and must put each down before they fetch another.

    The robots `agent_0`, `agent_1`, ... form the group `agent`. Each waits, drives forward, turns left, turns right,
    or lifts or lowers a shelf. The defaults are `rware-tiny-2ag-v2`. `info` has the number of `deliveries`.

    Args:
      batch_size: The number of copies.
      n_agents: The number of robots.
      shelf_rows: The rows of blocks of shelves: 1 in `tiny`, 2 in `small` and `medium`, and 3 in `large`.
      shelf_columns: The blocks in a row, an odd number: 3 in `tiny` and `small`, and 5 in `medium` and `large`.
      column_height: The length of a block, which is two shelves wide.
      layout: A plan in place of those three: a line for each row, with `x` for a shelf, `g` for a goal, and `.`.
      request_queue_size: How many shelves are requested at any time. `None` is one for each robot. `easy` has twice
        as many, and `hard` half.
      reward_type: A delivery earns 1 for its robot (`"individual"`) or for every robot (`"global"`). With
        `"two_stage"` the robot earns half, and the other half when it puts the shelf down.
      max_steps: The time limit, or `None`.
      max_inactivity_steps: The episode terminates after this many steps with no delivery.
      sensor_range: How many cells far a robot sees.
      msg_bits: How many bits follow the move in each action. Robots in range see them.
      observation_type: A vector, the same as a nest of named fields, `[layers, side, side]` images, or a dict of such
        an `image` and the robot's own `features`.
      image_observation_layers: Any of `"shelves"`, `"requests"`, `"agents"`, `"agent_direction"`, `"agent_load"`,
        `"goals"` and `"accessible"`.
      image_observation_directional: Whether images turn with the robot.
      normalised_coordinates: Whether a robot's position in the vector runs from 0 to 1.
    """

    def __init__(
        self,
        batch_size: int = 1,
        *,
        n_agents: int = 2,
        shelf_rows: int = _TINY[0],
        shelf_columns: int = _TINY[1],
        column_height: int = _TINY[2],
        layout: str | None = None,
        request_queue_size: int | None = None,
        reward_type: Literal["individual", "global", "two_stage"] = "individual",
        max_steps: int | None = 500,
        max_inactivity_steps: int | None = None,
        sensor_range: int = 1,
        msg_bits: int = 0,
        observation_type: Literal["flattened", "dict", "image", "image_dict"] = "flattened",
        image_observation_layers: Sequence[str] = DEFAULT_LAYERS,
        image_observation_directional: bool = True,
        normalised_coordinates: bool = False,
    ) -> None:
        require_count(n_agents=n_agents)
        require_range(1, _grids.MOST_THINGS, n_agents=n_agents)
        require_choice("value of `reward_type`", reward_type, ["individual", "global", "two_stage"])
        limits = {"max_steps": max_steps, "max_inactivity_steps": max_inactivity_steps}
        require_count(**{name: limit for name, limit in limits.items() if limit is not None})
        blocks = shelf_rows, shelf_columns, column_height
        if layout is not None and blocks != _TINY:
            raise UsageError("Give either `layout`, or `shelf_rows`, `shelf_columns` and `column_height`.")
        self._plan = Plan.of_blocks(*blocks) if layout is None else Plan.of_text(layout)
        rows, columns = self._plan.racks.shape
        _grids.require_room(rows, columns, "the layout", n_agents=n_agents)
        self._requests = n_agents if request_queue_size is None else request_queue_size
        require_count(0, request_queue_size=self._requests)
        if self._requests >= (shelves := self._plan.racks.sum()):
            raise UsageError(
                f"`request_queue_size` is {self._requests}, and must be less than the number of shelves, {shelves}, "
                "so that there is another one to request."
            )

        self._sensors = Sensors(
            self._plan,
            sensor_range,
            msg_bits,
            observation_type,
            image_observation_layers,
            image_observation_directional,
            normalised_coordinates,
        )
        self._reward_type, self._max_steps, self._max_idle = reward_type, max_steps, max_inactivity_steps
        highest = np.array([_TOGGLE_LOAD, *[1] * msg_bits] if msg_bits else _TOGGLE_LOAD)
        action = BoundedTensorSpec(highest.shape, tf.int32, 0, highest)
        group = Group(tuple(f"agent_{index}" for index in range(n_agents)), self._sensors.spec(), action)
        super().__init__(Team({"agent": group}), batch_size)

    def reset(self, seed: tf.Tensor) -> Stock:
        for_cells, for_headings, for_requests = rng.split(seed, 3)
        size, floor, racks = [self.batch_size, len(self.team.agents)], _grids.cells(self._plan.shape), self._plan.racks
        robots = Robots(
            cell=tf.gather(floor, _grids.distinct(size[0], size[1], len(floor), for_cells)),
            heading=rng.integers(size, for_headings, len(_grids.HEADINGS)),
            loaded=tf.zeros(size, tf.bool),
            delivered=tf.zeros(size, tf.bool),
            message=tf.zeros([*size, self._sensors.msg_bits], tf.int32) if self._sensors.msg_bits else (),
        )
        homes = np.flatnonzero(racks).astype(np.int32)
        requested = tf.gather(homes, _grids.distinct(self.batch_size, self._requests, len(homes), for_requests))
        is_requested = tf.reduce_any(tf.equal(requested[..., None], tf.range(racks.size)), axis=1)
        shelves = tf.where(is_requested, REQUESTED, tf.where(racks.ravel(), SHELF, EMPTY))
        return Stock(robots, shelves, *[tf.zeros([self.batch_size], tf.int32)] * 3)

    def step(self, state: Stock, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        for_traffic, for_requests = rng.split(seed)
        move, robots = action["agent"], state.robots
        if self._sensors.msg_bits:
            move, robots = move[..., 0], robots._replace(message=move[..., 1:])

        toggles = tf.equal(move, _TOGGLE_LOAD)
        lifts = toggles & (self._plan.read(state.shelves, robots.cell) != EMPTY)
        lowers = toggles & robots.loaded & self._plan.on_rack(robots.cell)
        cell, shelves = self._drive(robots, state.shelves, tf.equal(move, _FORWARD), for_traffic)
        shelves, delivers = self._deliver(cell, shelves, for_requests)

        reward = self._reward(delivers, returns=lowers & robots.delivered)
        robots = robots._replace(
            cell=cell,
            heading=tf.gather(_TURNED.ravel(), move * _TURNED.shape[1] + robots.heading),
            loaded=(robots.loaded | lifts) & ~lowers,
            delivered=(robots.delivered & ~lowers) | delivers,
        )
        count = tf.reduce_sum(tf.cast(delivers, tf.int32), axis=-1)
        state = Stock(robots, shelves, state.deliveries + count, tf.where(count > 0, 0, state.idle + 1), state.time + 1)
        return Outcome(
            state,
            {"agent": reward},
            terminated=self._max_idle is not None and state.idle >= self._max_idle,
            truncated=self._max_steps is not None and state.time >= self._max_steps,
        )

    def observe(self, state: Stock) -> dict[str, Nest]:
        return self.team.observation({"agent": self._sensors.observe(state.robots, state.shelves)})

    def info(self, state: Stock) -> dict[str, tf.Tensor]:
        return {"deliveries": tf.cast(state.deliveries, tf.float32)}

    def render(self, state: Stock) -> np.ndarray:
        robots, shelves = tree.map_structure(lambda leaf: np.asarray(leaf)[0], (state.robots, state.shelves))
        canvas = Canvas.ruled(*self._plan.shape)
        for goal in self._plan.goals:
            canvas.square(goal[::-1] + 0.5, 0.48, "dimgrey")
            canvas.text(goal[::-1] + 0.5, "G", 0.6, "white")
        for cell, shelf in zip(_grids.cells(self._plan.shape), shelves, strict=True):
            if shelf != EMPTY:
                canvas.square(cell[::-1] + 0.5, 0.43, "mediumseagreen" if shelf == REQUESTED else "lightsteelblue")
        for cell, heading, loaded in zip(robots.cell, robots.heading, robots.loaded, strict=True):
            centre = cell[::-1] + 0.5
            canvas.disc(centre, 0.32, "crimson" if loaded else "darkorange")
            canvas.line(centre, centre + 0.32 * _grids.HEADINGS[heading, ::-1], 0.08, "black")
        return canvas.pixels()

    def _drive(self, robots: Robots, shelves: tf.Tensor, forward: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Moves the robots, and returns their cells and the shelves. Only unloaded robots pass under shelves."""
        plan, ahead = self._plan, robots.cell + tf.gather(_grids.HEADINGS, robots.heading)
        load_ahead = tf.reduce_any(
            _grids.same_cell(ahead[:, :, None], robots.cell[:, None]) & robots.loaded[:, None], -1
        )
        blocked = robots.loaded & (plan.read(shelves, ahead) != EMPTY) & ~load_ahead
        tries = forward & _grids.inside(ahead, plan.shape) & ~blocked
        here = plan.number(robots.cell)
        moves = who_moves(here, tf.where(tries, plan.number(ahead), here), seed)
        cell = tf.where(moves[..., None], ahead, robots.cell)

        load = tf.where(robots.loaded, plan.read(shelves, robots.cell), EMPTY)
        copy = tf.range(self.batch_size)[:, None] * plan.racks.size
        changed = tf.concat([copy + here, copy + plan.number(cell)], axis=1)[..., None]
        flat = tf.tensor_scatter_nd_add(tf.reshape(shelves, [-1]), changed, tf.concat([-load, load], axis=1))
        return cell, tf.reshape(flat, shelves.shape)

    def _deliver(self, cell: tf.Tensor, shelves: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Replaces each fulfilled request with a new one, goal by goal. Returns the shelves, and who delivered."""
        goals, floor = self._plan.number(self._plan.goals), tf.range(self._plan.racks.size)
        here = self._plan.number(cell)

        def serve(index: tf.Tensor, shelves: tf.Tensor, delivers: tf.Tensor) -> list[tf.Tensor]:
            goal = tf.gather(goals, index)
            arrived = tf.gather(shelves, goal, axis=1)[:, None] == REQUESTED
            luck = tf.where(shelves == SHELF, rng.uniform(shelves.shape, rng.fold_in(seed, index)), 0.0)
            chosen = tf.argmax(luck, axis=-1, output_type=tf.int32)[:, None]
            swapped = tf.where(floor == chosen, REQUESTED, tf.where(floor == goal, SHELF, shelves))
            return [index + 1, tf.where(arrived, swapped, shelves), delivers | (arrived & (here == goal))]

        start = [tf.constant(0), shelves, tf.zeros(here.shape, tf.bool)]
        _, shelves, delivers = tf.while_loop(lambda index, *_: index < len(goals), serve, start)
        return shelves, delivers

    def _reward(self, delivers: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        earned = tf.cast(delivers, tf.float32)
        if self._reward_type == "global":
            return tf.broadcast_to(tf.reduce_sum(earned, axis=-1, keepdims=True), earned.shape)
        return (earned + tf.cast(returns, tf.float32)) / 2 if self._reward_type == "two_stage" else earned
