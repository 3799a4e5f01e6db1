"""Distral: one policy for all tasks, towards which each task's own is drawn."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import gin
import tensorflow as tf
import tree

from tf_marl._errors import UsageError, require_range
from tf_marl.agents._parts._auxiliary import AuxiliaryLoss, Sample
from tf_marl.distributions import Ranked
from tf_marl.distributions.families import FORBIDDEN
from tf_marl.distributions.joint import Jittered
from tf_marl.networks import Inputs, Mlp, ModelSpec
from tf_marl.networks.network import Network
from tf_marl.networks.stacked import StackedModel
from tf_marl.optim import Coefficient, first_values, value_at
from tf_marl.policies import ActorPolicy


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class Distral(AuxiliaryLoss):
    """Distils the tasks' policies π into one that is not told the task, π₀, and draws them to it (Teh et al. 2017).

    The loss is `weight` × KL(π ‖ π₀) in each state that is trained on, and both policies follow its gradient. The
    paper also counts the divergence of later states in the return. Deterministic actions count as Gaussians with a
    deviation of 1, and Q-values as the logits of a softmax.

    Attributes:
      weight: Scales the loss. It may be a schedule.
      model: That of π₀. It has encoders like the actors', and neither a memory nor a stage across agents.
    """

    weight: Coefficient = 0.01
    model: Callable[[ModelSpec], Any] = dataclasses.field(default_factory=Mlp)

    def __post_init__(self) -> None:
        require_range(**first_values(weight=self.weight))

    def __call__(self, sample: Sample, model: Callable[[Any], Any]) -> tf.Tensor:
        return value_at(self.weight, sample.updates) * _divergence(sample.distribution, model(sample.inputs))


class Distilled:
    """π₀ for the actors of `policy`."""

    def __init__(self, settings: Distral, policy: ActorPolicy, seed: int) -> None:
        self._source = networks = policy.networks
        if not networks.team.tasks:
            raise UsageError("Distral distils the policies of several tasks, so it needs a task set.")
        team = dataclasses.replace(networks.team, tasks=())
        network = dataclasses.replace(networks.architecture, model=settings.model, memory=None, across=None)
        self._policy = ActorPolicy(team.time_step_spec(), team.action_spec(), network, policy._head, seed=seed)

    def of(self, group: str) -> "DistilledActor":
        return DistilledActor(self._policy, group, self._policy.networks[group], len(self._source.team.tasks))

    def policy(self) -> ActorPolicy:
        """Returns the distilled policy, with a copy of the actors' normalisers, since it trained on their inputs."""
        for own, theirs in zip(self._policy.networks.normalizers, self._source.normalizers, strict=True):
            tree.map_structure(lambda x, y: x.assign(y), own.variables, theirs.variables)
        return self._policy


@dataclasses.dataclass(frozen=True)
class DistilledActor:
    """One group's π₀, in the place of an auxiliary loss's model."""

    policy: ActorPolicy
    group: str
    network: Network
    tasks: int

    @property
    def stages(self) -> list[StackedModel]:
        return self.network.stages

    def named(self) -> dict[str, Any]:
        return self.network.named() | {"normalizer": None}

    def working(self) -> Self:
        return dataclasses.replace(self, network=self.network.working())

    def __call__(self, inputs: Inputs, outer_rank: int, training: bool) -> Any:
        untold = inputs._replace(vector=inputs.vector[..., : -self.tasks])
        return self.policy.from_outputs(self.group, untold, self.network(untold, training=training))


def _divergence(own: Any, distilled: Any) -> tf.Tensor:
    if isinstance(own, Jittered):
        return tf.reduce_sum(tf.square(own.mode()["continuous"] - distilled.mode()["continuous"]), axis=-1) / 2
    if isinstance(own, Ranked):
        logs, others = (tf.nn.log_softmax(tf.where(x.allowed, x.values, FORBIDDEN)) for x in (own, distilled))
        return tf.reduce_sum(tf.exp(logs) * (logs - others), axis=-1)
    return own.kl_divergence(distilled)
