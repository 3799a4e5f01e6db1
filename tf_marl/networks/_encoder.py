"""Encodes an agent's own observation, with normalisers, image and vector encoders, and a memory."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
import tree

from tf_marl.nest_utils import Nest
from tf_marl.networks._architecture import Architecture
from tf_marl.networks._inputs import Inputs, MemoryInputs
from tf_marl.networks._model_spec import Part
from tf_marl.networks.features import Features
from tf_marl.networks.moments import ObservationMoments
from tf_marl.networks.stacked import StackedModel
from tf_marl.ops import where, zero_unless
from tf_marl.ops.arrays import dims, swap_outer
from tf_marl.ops.loops import scan
from tf_marl.ops.losses import concat_agents
from tf_marl.ops.statistics import NOISE

# Normalised observations are held within this many standard deviations.
_OBSERVATION_LIMIT = 10.0
_NUMBERS, _CODE = "numbers", "code"


class ObservationEncoder:
    """The part of a group's network that turns each agent's observation into a vector.

    Args:
      name: The name of the group.
      agents: The number of its agents.
      example: Features that have the right shapes, and hold the `noise_levels` of their numbers.
      apart: The agents' names, if they are unlike each other, so that each has its own weights and normaliser.
      borrowed: Encoders that exist already, by their images.

    Attributes:
      lends: Whether a critic trains the image encoders, so that the gradient of the model stops at them.
      parts: What an encoding consists of, in order.
      normalizers: One for all plain numbers, and one for each set and each image that needs it.
      columns: For each normaliser, a label for each of its columns.
    """

    def __init__(
        self,
        name: str,
        architecture: Architecture,
        example: Features,
        agents: int,
        tasks: int,
        apart: Sequence[str] = (),
        borrowed: Mapping[str, StackedModel] | None = None,
    ) -> None:
        architecture = dataclasses.replace(architecture, share_weights=False) if apart else architecture
        self._apart, self.lends = bool(apart), False
        self.name, self.agents, self.memory, self._tasks = name, agents, architecture.memory, tasks
        self.copies = 1 if architecture.share_weights else agents
        named = architecture.share_weights and architecture.agent_id and agents > 1
        self._identity = np.eye(agents, agents if named else 0, dtype=np.float32)

        sizes = {leaf: x.shape[-1] for leaf, x in example.sets.items()}
        sizes[_NUMBERS] = sum(x.shape[3:].num_elements() for x in example.numbers.values()) * (len(apart) or 1)
        sizes = sizes if architecture.normalize_observations else {}
        sizes |= {leaf: x.shape[-1] for leaf, x in example.raw_images.items()}
        noise = {leaf: np.min(x, axis=(0, 1, 2, 3), initial=1) for leaf, x in example.sets.items()}
        if example.numbers:
            noise[_NUMBERS] = np.tile(np.min(_flat(example.numbers.values()), axis=(0, 1, 2)), len(apart) or 1)
        self.normalizers = {x: ObservationMoments(size, noise.get(x, NOISE)) for x, size in sizes.items() if size}

        self.columns: dict[str, Sequence[Any]] = {leaf: range(size) for leaf, size in sizes.items()}
        self.columns[_NUMBERS] = [
            (k, tuple(x.shape[3:]), i) for k, x in example.numbers.items() for i in range(x.shape[3:].num_elements())
        ]
        if apart:
            self.columns[_NUMBERS] = list(itertools.product(apart, self.columns[_NUMBERS]))

        def encoder(leaf: str, factory: Callable[..., keras.Model], shape: Sequence[int]) -> StackedModel:
            build, path = functools.partial(_encoder, factory, tuple(shape)), (name, "encoder", leaf)
            # A convolution cannot be vectorised over its weights.
            return StackedModel(build, self.copies, path, vectorize=len(shape) == 1, component="encoder")

        self._encoders = {
            leaf: (borrowed or {}).get(leaf) or encoder(leaf, architecture.image_encoder, image.shape[3:])
            for leaf, image in (example.images | example.raw_images).items()
        }
        plain = [
            [Part(leaf, tuple(x.shape[3:]), leaves is example.sets) for leaf, x in leaves.items()]
            for leaves in (example.numbers, example.sets, example.flags)
        ]
        numbers, _, flags = self._sizes = [sum(part.size for part in parts) for parts in plain]
        if architecture.vector_encoder and numbers + flags:
            self._encoders[_CODE] = encoder(_CODE, architecture.vector_encoder, [numbers + flags])
            plain = plain[1:2]
        self.parts = [Part(leaf, (stage.outputs,)) for leaf, stage in self._encoders.items()]
        self.parts += itertools.chain(*plain)
        self.parts += [Part("agent", self._identity.shape[1:]), Part("task", (tasks,))]
        self._cell = None
        if self.memory:
            self._cell = StackedModel(functools.partial(self.memory, self.width), self.copies, (name, "memory"))
            self.parts.insert(0, Part("memory", (self.memory.size,)))

    @property
    def width(self) -> int:
        """The length of an encoding."""
        return sum(part.size for part in self.parts)

    @property
    def stages(self) -> list[StackedModel]:
        return [*self._encoders.values(), *([self._cell] if self._cell else [])]

    def named(self) -> dict[str, Any]:
        encoders = {leaf: encoder.named() for leaf, encoder in self._encoders.items()}
        return {"normalizer": self.normalizers, "encoder": encoders, "memory": self._cell and self._cell.named()}

    def changed(self, change: Callable[[StackedModel], StackedModel], agent: int | None = None) -> Self:
        """Returns a copy with other stages and the same normalisers, for the whole group or for one agent."""
        twin = copy.copy(self)
        if agent is not None:
            twin.agents, twin.copies, twin._identity = 1, 1, self._identity[agent : agent + 1]
            if self._apart:
                twin.normalizers = {leaf: x.part(agent, self.agents) for leaf, x in self.normalizers.items()}
        twin._encoders = {leaf: change(encoder) for leaf, encoder in self._encoders.items()}
        twin._cell = self._cell and change(self._cell)
        return twin

    def prepare(self, features: Features, outer: list[Any], task_id: tf.Tensor | None) -> Inputs:
        parts = [self._standardized(_NUMBERS, _flat(features.numbers.values()))] if features.numbers else []
        for leaf, entities in features.sets.items():
            present = _present(entities)
            parts += [_flat([zero_unless(present, self._standardized(leaf, entities))]), tf.cast(present, tf.float32)]
        parts += [_flat([x]) for x in features.flags.values()]
        shared = [self._identity] if self._identity.size else []
        shared += [tf.one_hot(task_id, self._tasks)[:, :, None]] if self._tasks else []
        parts += [tf.broadcast_to(x, [*outer, self.agents, x.shape[-1]]) for x in shared]
        images = *features.images.values(), *(self._standardized(*item) for item in features.raw_images.items())
        return Inputs(tf.concat(parts, axis=-1) if parts else tf.zeros([*outer, self.agents, 0]), images)

    def observe(self, features: Features, counts: tf.Tensor) -> None:
        """Updates the normalisers from the frames and agents for which `counts` is true."""
        leaves = features.sets | features.raw_images
        for leaf, moments in self.normalizers.items():
            value = (leaves[leaf] if leaf in leaves else _flat(features.numbers.values()))[:, :, : counts.shape[-1]]
            mask = counts[(..., *[None] * (value.shape.rank - 3))]
            if self._apart:
                value, mask = (concat_agents([x]) for x in (value, tf.broadcast_to(mask, tf.shape(value))))
            moments.update(value, mask & _present(value)[..., None] if leaf in features.sets else mask)

    def observed(self, inputs: Inputs) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
        """Returns the input of each image or vector encoder, and the rest of the vector."""
        if _CODE not in self._encoders:
            return inputs.images, inputs.vector
        numbers, sets, flags, rest = tf.split(inputs.vector, [*self._sizes, -1], axis=-1)
        return (*inputs.images, tf.concat([numbers, flags], axis=-1)), tf.concat([sets, rest], axis=-1)

    def codes(self, inputs: Inputs, training: bool = False) -> list[tf.Tensor]:
        """Returns the output of each image or vector encoder."""
        rank, observed = inputs.vector.shape.rank - 1, self.observed(inputs)[0]
        return [stage(x, rank, training) for stage, x in zip(self._encoders.values(), observed, strict=True)]

    def encode(
        self, inputs: Inputs, training: bool = False, codes: Sequence[tf.Tensor] | None = None
    ) -> tuple[tf.Tensor, Nest]:
        """Returns each frame's encoding and the memory's state after it, starting from the first frame's state."""
        rank, codes = inputs.vector.shape.rank - 1, self.codes(inputs, training) if codes is None else codes
        lent = len(inputs.images) * self.lends
        encoded = tf.concat([*map(tf.stop_gradient, codes[:lent]), *codes[lent:], self.observed(inputs)[1]], axis=-1)
        if not (self.memory and self._cell):
            return encoded, ()
        states = _unroll(functools.partial(self._cell, outer_rank=rank - 1, training=training), encoded, inputs.recall)
        return tf.concat([states[..., : self.memory.size], encoded], axis=-1), states

    def refreshed(self, inputs: Inputs) -> Inputs:
        """Returns `inputs` with the memory's states recomputed under the present weights, from the first frame's on."""
        if not self.memory:
            return inputs
        state = tf.concat([inputs.recall.state[:, :1], self.encode(inputs)[1][:, :-1]], axis=1)
        if tf.is_tensor(inputs.recall.resumes):
            state = where(inputs.recall.resumes, inputs.recall.state, state)
        return inputs._replace(recall=inputs.recall._replace(state=tf.stop_gradient(state)))

    def _standardized(self, leaf: str, value: tf.Tensor) -> tf.Tensor:
        if leaf not in self.normalizers:
            return value
        normal = self.normalizers[leaf].normalize(concat_agents([value]) if self._apart else value)
        normal = tf.reshape(normal, dims(value)) if self._apart else normal
        # Not `clip_by_value`, which under XLA turns a NaN into a bound and so hides it.
        return tf.where(tf.abs(normal) > _OBSERVATION_LIMIT, _OBSERVATION_LIMIT * tf.sign(normal), normal)


def noise_levels(spec: tf.TensorSpec) -> tf.Tensor:
    """Returns one `[1, 1, ...]` frame of a leaf, which holds for each float the spread that counts as rounding.

    That is a millionth of its declared range, or of 1 if the range is wider. Flags are true, and integers 0.
    """
    level = np.array(spec.dtype.is_bool)
    if spec.dtype.is_floating:
        width = np.subtract(getattr(spec, "maximum", np.inf), getattr(spec, "minimum", -np.inf), dtype=float)
        # The limits of a dtype stand for no bounds.
        level = np.where((width > 0) & (width < 1e30), 1e-6 * np.minimum(width, 1), NOISE)
    return tf.constant(np.broadcast_to(level, [1, 1, *spec.shape]).astype(spec.dtype.as_numpy_dtype))


def _flat(leaves: Iterable[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(x, [*dims(x)[:3], math.prod(x.shape[3:])]) for x in leaves], axis=-1)


def _present(entities: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(tf.not_equal(entities, 0), axis=-1)


def _unroll(cell: Callable[[Nest], tf.Tensor], encoded: tf.Tensor, recall: MemoryInputs) -> tf.Tensor:
    resumed = (recall.resumes, recall.state) if tf.is_tensor(recall.resumes) else ()
    layout = encoded, recall.first, recall.alive, tree.flatten(recall.acting), resumed

    def step(state: tf.Tensor, frame: Nest) -> tf.Tensor:
        value, first, alive, acting, resumes = tree.unflatten_as(layout, frame)
        state = zero_unless(~first, where(resumes[0], resumes[1], state) if resumes else state)
        following = where(acting[0], cell([value, state]), state) if acting else cell([value, state])
        # An absent agent remembers nothing, so that one that joins starts afresh.
        return zero_unless(alive, following)

    frames = tree.flatten(layout)
    if encoded.shape[1] == 1:
        return step(recall.state[:, 0], [x[:, 0] for x in frames])[:, None]
    return swap_outer(scan(step, [swap_outer(x) for x in frames], recall.state[:, 0]))


def _encoder(factory: Callable[..., keras.Model], shape: tuple[int, ...]) -> keras.Model:
    with keras.name_scope("encoder"):
        return keras.Sequential([keras.Input(shape), factory(shape)], name="encoder")
