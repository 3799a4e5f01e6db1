"""What a robot sees, in each of `rware`'s four forms."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError, require_choice, require_count, require_flag, require_range
from tf_marl.environments._games import _grids
from tf_marl.environments._games._particles import joined_observation
from tf_marl.environments._games._warehouse._floor import EMPTY, REQUESTED, Plan, Robots
from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import max_last
from tf_marl.specs import BoundedTensorSpec, ImageSpec

LAYERS = ("shelves", "requests", "agents", "agent_direction", "agent_load", "goals", "accessible")
DEFAULT_LAYERS = ("shelves", "requests", "agents", "goals", "accessible")

_HEADINGS = len(_grids.HEADINGS)
_QUARTER_TURNS = (0, 2, 3, 1)  # For each heading, how far to turn a view anticlockwise so that it points up.


class _View(NamedTuple):
    """The cells around each robot. Every field starts with `[batch, robots, cells]`."""

    cell: tf.Tensor
    shelf: tf.Tensor
    has_robot: tf.Tensor
    robot: tf.Tensor  # Its index, or 0 where there is none.

    def of_robot(self, values: tf.Tensor) -> tf.Tensor:
        """Returns, for each cell in view, its robot's entry of `[batch, robots, ...]` values, or zeros without one."""
        found = tf.gather(tf.cast(values, tf.int32), self.robot, batch_dims=1)
        return tf.where(self.has_robot if found.shape.rank == 3 else self.has_robot[..., None], found, 0)


@dataclasses.dataclass(frozen=True)
class Sensors:
    """`Warehouse`'s arguments that shape an observation, under the same names."""

    plan: Plan
    sensor_range: int
    msg_bits: int
    observation_type: str
    image_observation_layers: Sequence[str]
    image_observation_directional: bool
    normalised_coordinates: bool

    def __post_init__(self) -> None:
        require_count(0, sensor_range=self.sensor_range, msg_bits=self.msg_bits)
        require_range(0, _grids.FARTHEST_SIGHT, sensor_range=self.sensor_range)
        require_range(0, _grids.MOST_THINGS, msg_bits=self.msg_bits)
        require_flag(image_observation_directional=self.image_observation_directional)
        require_flag(normalised_coordinates=self.normalised_coordinates)
        kind, layers = self.observation_type, self.image_observation_layers
        require_choice("value of `observation_type`", kind, ["flattened", "dict", "image", "image_dict"])
        if not (isinstance(layers, list | tuple) and layers):
            raise UsageError(f"`image_observation_layers` must be a list of some of {LAYERS}, got {layers!r}.")
        for layer in layers:
            require_choice("name in `image_observation_layers`", layer, LAYERS)
        is_image = kind.startswith("image")
        unused = {
            "image_observation_layers": not is_image and tuple(layers) != DEFAULT_LAYERS,
            "image_observation_directional": not is_image and not self.image_observation_directional,
            "normalised_coordinates": kind != "flattened" and self.normalised_coordinates,
            "msg_bits": is_image and self.msg_bits > 0,
        }
        for name in filter(unused.get, unused):
            raise UsageError(f"`{name}` has no effect when `observation_type` is {kind!r}. Change one of them.")

    def spec(self) -> Nest:
        side = 2 * self.sensor_range + 1
        if self.observation_type == "flattened":
            return tf.TensorSpec([4 + _HEADINGS + side**2 * (3 + _HEADINGS + self.msg_bits)])
        if self.observation_type == "dict":
            flag, heading = BoundedTensorSpec([1], tf.int32, 0, 1), BoundedTensorSpec([], tf.int32, 0, _HEADINGS - 1)
            own = {"location": tf.TensorSpec([2]), "carrying_shelf": flag, "direction": heading, "on_highway": flag}
            cell = {"has_agent": flag, "direction": heading, "has_shelf": flag, "shelf_requested": flag}
            if self.msg_bits:
                cell["local_message"] = BoundedTensorSpec([self.msg_bits], tf.int32, 0, 1)
            return {"self": own, "sensors": (cell,) * side**2}
        layers = self.image_observation_layers
        image = ImageSpec(
            [len(layers), side, side], tf.float32, 0, _HEADINGS if "agent_direction" in layers else 1, "CHW"
        )
        return (
            image if self.observation_type == "image" else {"image": image, "features": tf.TensorSpec([_HEADINGS + 2])}
        )

    def observe(self, robots: Robots, shelves: tf.Tensor) -> Nest:
        on_highway, loaded = _flag(~self.plan.on_rack(robots.cell)), _flag(robots.loaded)
        if self.observation_type.startswith("image"):
            image = self._image(robots, shelves)
            features = _side_by_side({"direction": robots.heading, "on_highway": on_highway, "loaded": loaded})
            return image if self.observation_type == "image" else {"image": image, "features": features}

        view = self._view(robots, shelves, _grids.window(self.sensor_range).reshape([-1, 2]))
        location = tf.cast(robots.cell[..., ::-1], tf.float32)
        if self.normalised_coordinates:
            location /= np.maximum(np.array(self.plan.shape[::-1], np.float32) - 1, 1)
        own = {
            "location": location,
            "carrying_shelf": loaded,
            "direction": robots.heading,
            "on_highway": on_highway,
        }
        cells = {
            "has_agent": _flag(view.has_robot),
            "direction": view.of_robot(robots.heading),
            **({"local_message": view.of_robot(robots.message)} if self.msg_bits else {}),
            "has_shelf": _flag(view.shelf != EMPTY),
            "shelf_requested": _flag(view.shelf == REQUESTED),
        }
        if self.observation_type == "flattened":
            return joined_observation(_side_by_side(own), _side_by_side(cells))
        each_cell = zip(*(tf.unstack(values, axis=2) for values in cells.values()), strict=True)
        return {"self": own, "sensors": tuple(dict(zip(cells, values, strict=True)) for values in each_cell)}

    def _view(self, robots: Robots, shelves: tf.Tensor, offsets: tf.Tensor) -> _View:
        cell = robots.cell[:, :, None] + offsets
        present = _grids.same_cell(cell[..., None, :], robots.cell[:, None, None])
        robot = max_last(tf.where(present, tf.range(present.shape[-1]), -1))
        return _View(cell, self.plan.read(shelves, cell), robot >= 0, tf.maximum(robot, 0))

    def _image(self, robots: Robots, shelves: tf.Tensor) -> tf.Tensor:
        window = _grids.window(self.sensor_range)
        turns = np.multiply(_QUARTER_TURNS, self.image_observation_directional)
        windows = np.stack([np.rot90(window, count).reshape([-1, 2]) for count in turns])
        view = self._view(robots, shelves, tf.gather(windows, robots.heading))
        layers = {
            "shelves": view.shelf != EMPTY,
            "requests": view.shelf == REQUESTED,
            "agents": view.has_robot,
            "agent_direction": view.of_robot(robots.heading + 1),
            "agent_load": view.of_robot(robots.loaded),
            "goals": tf.reduce_any(_grids.same_cell(view.cell[..., None, :], self.plan.goals), axis=-1),
            "accessible": _grids.inside(view.cell, self.plan.shape) & ~view.has_robot,
        }
        image = tf.stack([tf.cast(layers[name], tf.float32) for name in self.image_observation_layers], axis=2)
        return tf.reshape(image, [*image.shape[:3], *window.shape[:2]])


def _flag(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.int32)[..., None]


def _side_by_side(fields: dict[str, tf.Tensor]) -> tf.Tensor:
    """Joins the fields into one vector, with the direction one-hot."""
    parts = [tf.one_hot(x, _HEADINGS) if name == "direction" else tf.cast(x, tf.float32) for name, x in fields.items()]
    return tf.concat(parts, axis=-1)
