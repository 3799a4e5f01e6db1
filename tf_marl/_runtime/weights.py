"""Passes the role of each weight, and the penalties of Keras layers, from networks to updaters.

A role is stored on its variable, since an updater may be given nothing else.
"""

import contextvars
import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import tensorflow as tf

from tf_marl._runtime.module import backend_variable

Component: TypeAlias = Literal["model", "encoder", "per_task"]
Result = TypeVar("Result")

_COLLECTING: contextvars.ContextVar[tuple[set[int], dict[int, tf.Tensor]]] = contextvars.ContextVar("penalties")


@dataclasses.dataclass(frozen=True)
class Role:
    """A weight's place and purpose in its network.

    Attributes:
      path: Its place in its network, or `()` if it is in none of ours.
      component: The weights of one component are combined over tasks together.
      constraint: Keras's, for one agent's value.
      stacked: Whether its first axis holds each agent's own value.
    """

    path: tuple[str, ...]
    component: Component
    constraint: Callable[[tf.Tensor], tf.Tensor] | None = None
    stacked: bool = False


def assign_role(variable: Any, role: Role) -> None:
    backend_variable(variable).tf_marl_role = role


def role_of(variable: Any) -> Role:
    """Returns a weight's role. If it was given none, its name decides the component, as for a layer `encoder_1`."""
    if role := getattr(backend_variable(variable), "tf_marl_role", None):
        return role
    named: Any = re.search("per_task|encoder", getattr(variable, "path", variable.name))
    return Role((), named[0] if named else "model", variable.constraint)


def constrain(variables: Iterable[Any]) -> None:
    """Applies each weight's constraint, to every agent's value on its own."""
    for variable in variables:
        if constraint := (role := role_of(variable)).constraint:
            value = tf.convert_to_tensor(backend_variable(variable))
            variable.assign(tf.stack([*map(constraint, tf.unstack(value))]) if role.stacked else constraint(value))


def with_penalty(variables: Sequence[Any], call: Callable[[], Result]) -> tuple[Result, tf.Tensor | None]:
    """Runs `call`, and returns its result and the sum of any penalties of the models that own `variables`."""
    penalties: dict[int, tf.Tensor] = {}
    token = _COLLECTING.set(({id(backend_variable(x)) for x in variables}, penalties))
    try:
        result = call()
    finally:
        _COLLECTING.reset(token)
    return result, tf.add_n(list(penalties.values())) if penalties else None


def penalty_taker(variables: Sequence[Any]) -> Callable[[tf.Tensor], Any] | None:
    """Returns a function that records the penalty of the model that owns `variables`, or `None` if none is wanted.

    Only the model's first run counts.
    """
    trained, penalties = _COLLECTING.get((set(), {}))
    key = next((id(x) for x in map(backend_variable, variables) if id(x) in trained), None)
    return None if key is None or key in penalties else lambda penalty: penalties.setdefault(key, penalty)
