"""A team's policy, together with what trains it."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import gin
import keras
import tensorflow as tf

from tf_marl import ops, rng, specs
from tf_marl._errors import UsageError, require_range
from tf_marl._runtime.tf_internals import merge_renaming
from tf_marl.agents._parts._auxiliary import AuxiliaryLoss, Sample
from tf_marl.agents._parts._distral import Distilled, DistilledActor, Distral
from tf_marl.agents._parts._learner import Learner, Loss
from tf_marl.agents._parts._learners import Learners
from tf_marl.agents._parts._representations import DeepMdp
from tf_marl.agents._parts._rows import Rows
from tf_marl.agents._parts._teams import Moves
from tf_marl.agents._parts._trainable import new_counter
from tf_marl.distributions import ActionSpace, Factored, Head
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, Inputs
from tf_marl.networks.stacked import StackedModel
from tf_marl.networks.team_networks import seeded_initializers
from tf_marl.ops import Stats, time_slice, zero_unless
from tf_marl.optim import Coefficient, UpdateRule, first_values
from tf_marl.policies import LOG_PROBABILITY, ActorPolicy
from tf_marl.settings import or_default
from tf_marl.teams import Team, in_team_layout
from tf_marl.trajectories import TimeStep

_LOG = logging.getLogger("tf_marl")

Aggregation = Literal["product", "mean"]
_Owned = StackedModel | DistilledActor


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Actor(Learner):
    """A `Learner` whose outputs are a distribution over actions. Its losses include the auxiliary ones."""

    _policy: ActorPolicy
    _auxiliary: Sequence[tuple[AuxiliaryLoss, _Owned | None]] = ()

    @property
    def space(self) -> ActionSpace:
        """Its group's `ActionSpace`."""
        return self._policy.spaces[self.group]

    def __call__(self, inputs: Inputs, extra: tf.Tensor | None = None) -> Any:
        """Returns the actor's distribution over actions, with the action mask applied."""
        return self._policy.from_outputs(self.group, inputs, super().__call__(inputs, extra))

    def ratio(self, rows: Rows, aggregation: Aggregation = "product") -> tf.Tensor:
        """Returns `[B, T]` ratios of each action's present to its recorded probability, or 1 where its weight is 0."""
        chunks, (batch, steps) = self._chunked(rows), rows.weights.shape
        ratio = ops.importance_ratio(self(chunks.inputs).log_prob(chunks.action) - chunks.log_probs, aggregation)
        return tf.where(tf.not_equal(rows.weights, 0), tf.reshape(ratio, [batch, -1])[:, :steps], 1.0)

    def entropy_stats(self, distribution: Any) -> Stats:
        """Returns each row's `entropy`, and if all agents have discrete actions, its `entropy_share` of the maximum."""
        stats = {"entropy": distribution.entropy()}
        if isinstance(distribution, Factored) and all(len(space.choices) for space in self._policy.spaces.values()):
            stats["entropy_share"] = distribution.entropy_share()
        return stats

    def _each_loss(self, loss_fn: Loss, rows: Rows) -> tuple[tf.Tensor, Stats]:
        losses, stats = super()._each_loss(loss_fn, rows)
        terms = self._auxiliary_losses(rows)
        return tf.add_n([losses, *terms.values()]), stats | terms

    def _auxiliary_losses(self, rows: Rows) -> Stats:
        terms, sample = {}, self._sample(rows) if self._auxiliary else None
        for loss, model in self._auxiliary:
            assert sample
            run = functools.partial(model or _no_model, outer_rank=rows.weights.shape.rank, training=self._training)
            terms[f"{loss.name}_loss"] = term = tf.convert_to_tensor(loss(sample, run))
            if term.shape != rows.weights.shape:
                raise UsageError(
                    f"{type(loss).__name__} must give a loss for each move, {rows.weights.shape}, got {term.shape}."
                )
        return terms

    def _sample(self, rows: Rows) -> Sample:
        (reward, following), network, vector = rows.for_auxiliary, self._network, rows.inputs.vector
        codes, next_codes = network.encoder.codes(rows.inputs, self._training), network.encoder.codes(following)
        encoded, width = network.encode(rows.inputs, self._training, codes)[0], vector.shape[-1]
        outputs = network.decode(encoded, training=self._training)
        return Sample(
            inputs=rows.inputs,
            encoded=encoded,
            distribution=self._policy.from_outputs(self.group, rows.inputs, outputs),
            action=self.space.encode(rows.action),
            reward=reward,
            next_inputs=following,
            next_encoded=tf.stop_gradient(network.encode(following, codes=next_codes)[0]),
            observed=network.encoder.observed(rows.inputs)[0],
            code=tf.concat([vector[..., :0], *codes], axis=-1),
            next_code=tf.stop_gradient(tf.concat([vector[..., :0], *next_codes], axis=-1)),
            task=vector[..., width - len(self._policy.networks.team.tasks) :],
            seed=rng.fold_in(self.seed, -3),
            updates=self._clock,
        )

    @property
    def _stages(self) -> list[StackedModel]:
        return [*super()._stages, *(stage for _, model in self._auxiliary if model for stage in _stages_of(model))]

    def _in_turn(self, place: tf.Tensor, seed: tf.Tensor, fit: Callable[..., Stats] | None) -> Self:
        auxiliary = [(loss, model and model.working()) for loss, model in self._auxiliary]
        return dataclasses.replace(super()._in_turn(place, seed, fit), _auxiliary=auxiliary)


@gin.configurable(module="tf_marl.agents", allowlist=["head", "auxiliary", "policy"])
class Actors(Learners):
    """The `Learners` of a team's policy, each of which is an `Actor`.

    Every shipped agent builds them through its argument `actors`, which may be `functools.partial(Actors, ...)` with
    a `head`, `auxiliary` or `policy`. In gin, bind those three here.

    Args:
      time_step_spec: Specs in the team layout, or one agent's plain specs.
      action_spec: The same.
      default_head: The algorithm's head. `Stochastic()` by default.
      network: How to build the networks.
      update: Their optimizer, clipping and combiner.
      head: A head to use in place of `default_head`. Its distributions need the methods that the algorithm calls.
      auxiliary: `AuxiliaryLoss` objects.
      policy: Builds the policy, from the arguments of `ActorPolicy`.
      emit_log_probability: Whether the policy records what probability ratios need.
      optimizers: False if a `JointLearner` or a trust region is to change the weights.
      epochs: Each actor's passes over its rows.
      minibatches: The shuffled parts of each pass.
      seed: Seeds the initial weights.

    Attributes:
      policy: The `ActorPolicy`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        default_head: Head | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        *,
        head: Head | None = None,
        auxiliary: Sequence[AuxiliaryLoss] = (),
        policy: Callable[..., ActorPolicy] = ActorPolicy,
        emit_log_probability: bool = False,
        optimizers: bool = True,
        epochs: int = 1,
        minibatches: int = 1,
        seed: int = 0,
    ) -> None:
        if not isinstance(auxiliary, Sequence) or not all(isinstance(loss, AuxiliaryLoss) for loss in auxiliary):
            raise UsageError(f"`auxiliary` must be a list of AuxiliaryLoss objects, got {auxiliary!r}.")
        if len(names := {loss.name for loss in auxiliary}) < len(auxiliary):
            raise UsageError(f"Each auxiliary loss needs a `name` of its own, got {[x.name for x in auxiliary]}.")
        given, team = (time_step_spec, action_spec), Team.from_specs(time_step_spec, action_spec)
        if team.takes_turns and (predictive := [loss.name for loss in auxiliary if isinstance(loss, DeepMdp)]):
            _LOG.warning(
                "Warning: `%s` predicts an agent's observation one step after its action. In this environment agents "
                "may wait, and see nothing then, so it learns little. Leave it out, or use `autoencoder`.",
                predictive[0],
            )
        if not in_team_layout(time_step_spec):
            time_step_spec, action_spec = team.time_step_spec(), team.action_spec()
        arguments = time_step_spec, action_spec, or_default(network, Architecture, "actor"), head or default_head
        with self._unnamed():
            self._given_specs = given
            self.policy = policy(*arguments, emit_log_probability=emit_log_probability, seed=seed)
            self._counted_by, self._losses = {f"{name}_loss": "actor_samples" for name in names}, auxiliary
            distral = next((loss for loss in auxiliary if isinstance(loss, Distral)), None)
            self._distilled = distral and Distilled(distral, self.policy, seed + 1)
        rule = or_default(update, UpdateRule, "actor") if optimizers else None
        with seeded_initializers(rng.as_seed(seed, "auxiliary")):
            passes = {"epochs": epochs, "minibatches": minibatches}
            super().__init__(self.policy.networks, rule, new_counter(), name="actor", **passes)
        with self._unnamed():  # For `variables` to find.
            self._auxiliary_weights = [x.variables for *_, model in self._auxiliary_models() for x in _stages_of(model)]

    def rows(
        self, moves: Moves, advantages: tf.Tensor | None = None, inputs: Mapping[str, Inputs] | None = None
    ) -> dict[str, Rows]:
        """Returns the `Rows` that each group's actors learn from.

        Args:
          moves: The moves.
          advantages: `[B, T, N]`.
          inputs: Each group's network inputs for the T + 1 frames. By default, as they were in collection.
        """
        frames, split = time_slice(moves.frames, 0, -1), self.team.split
        if inputs is None:  # Only an auxiliary loss reads the last frame.
            inputs = self.policy.inputs(moves.frames if self._losses else frames)
        fields: dict[str, Nest] = {"action": self.policy.taken(frames)}
        if self.policy.emit_log_probability:
            fields["log_probs"] = {name: frames.policy_info[name][LOG_PROBABILITY] for name in inputs}
        if self._losses:
            fields["for_auxiliary"] = {
                name: (frames.reward[name], time_slice(inputs[name], 1, None)) for name in inputs
            }
        acted = split(moves.acted)
        fields = {field: {name: zero_unless(acted[name], x[name]) for name in x} for field, x in fields.items()}
        fields |= {} if advantages is None else {"advantages": split(advantages)}
        return self.rows_of(moves, time_slice(inputs, 0, moves.weights.shape[1]), split(moves.weights), **fields)

    def entropy_coefficient(self, given: Coefficient | None = None, for_choices: float = 0.01) -> Coefficient:
        """Returns the weight of an entropy bonus: `given`, once checked, or else `for_choices`.

        If all actions are continuous, the default is 0.001. A Gaussian's entropy is unbounded, and under a weight
        that suits discrete actions its spread never narrows.
        """
        if given is None:
            return for_choices if any(len(space.choices) for space in self.policy.spaces.values()) else 0.001
        require_range(**first_values(entropy_coefficient=given))
        return given

    def distilled_policy(self) -> ActorPolicy | None:
        """Returns the task-independent policy that a `Distral` loss has distilled so far, or `None` without one."""
        return self._distilled.policy() if self._distilled else None

    def _learner(self, group: str) -> Actor:
        network = self.networks[group]
        actor = Actor(group, tf.constant(0), rng.as_seed(0), network, _clock=self.clock, _policy=self.policy)
        if not self._losses:
            return actor
        example = actor._sample(self._example(group))
        return dataclasses.replace(actor, _auxiliary=[(x, self._owned(x, group, example)) for x in self._losses])

    def _owned(self, loss: AuxiliaryLoss, group: str, example: Sample) -> _Owned | None:
        if self._distilled and isinstance(loss, Distral):
            return self._distilled.of(group)
        if loss.build(example) is None:
            return None
        build, path = functools.partial(_built, loss, example), (group, "auxiliary", loss.name)
        # It may hold convolutions, which cannot be vectorised over their weights.
        return StackedModel(build, self.networks[group].encoder.copies, path, vectorize=not example.inputs.images)

    def _example(self, group: str) -> Rows:
        step, action = specs.zeros((self.policy.time_step_spec, self.policy.action_spec), [1, 1])
        inputs = self.policy._completed(self.networks.inputs(step.step_type, step.observation), None)[group]
        reward = step.reward[group]
        return Rows(
            inputs, reward, action=self.policy.spaces[group].flatten(action[group]), for_auxiliary=(reward, inputs)
        )

    def _auxiliary_models(self) -> list[tuple[str, str, _Owned]]:
        actors: Mapping[str, Any] = self._learners
        return [(group, loss.name, x) for group, actor in actors.items() for loss, x in actor._auxiliary if x]

    def _named(self, stats: Stats) -> Stats:
        own = {name: value for name, value in stats.items() if name in self._counted_by}
        return super()._named({name: value for name, value in stats.items() if name not in own}) | own

    def _named_state(self) -> Mapping[str, Any]:
        auxiliary: dict[str, Any] = {}
        for group, name, model in self._auxiliary_models():
            auxiliary.setdefault(name, {})[group] = model.named()
        return merge_renaming(super()._named_state(), {"auxiliary": auxiliary})


def _stages_of(model: _Owned) -> list[StackedModel]:
    return [model] if isinstance(model, StackedModel) else model.stages


def _built(loss: AuxiliaryLoss, example: Sample) -> keras.Model:
    model = loss.build(example)
    if not isinstance(model, keras.Layer) or not model.built:
        raise UsageError(f"{type(loss).__name__}.build must return a Keras model that has an Input, got {model!r}.")
    return model


def _no_model(*args: Any, **kwargs: Any) -> tf.Tensor:
    raise UsageError("An auxiliary loss can only call `model` if its `build` returns one.")
