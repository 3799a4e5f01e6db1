"""The range of each observation: its declared bounds, and where it lay in training."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.nest_utils import Nest
from tf_marl.policies import Policy
from tf_marl.policies.introspection import CompositePolicy, team_of
from tf_marl.serving.interface import OBSERVATION, Names
from tf_marl.teams import Group, Team
from tf_marl.trajectories import PolicyStep

# A number within this many deviations of the mean counts as like those in training.
_DEVIATIONS = 10
# The same, if training has shown that the bounds do not hold. It covers spikes as rare as one step in 2,500.
_DEVIATIONS_BEYOND_BOUNDS = 50


class Range(NamedTuple):
    """One leaf of a group's observation.

    Attributes:
      spec: One agent's.
      mean: `[n, ...]`, in training. It is NaN where nothing was recorded, or nothing seen.
      deviation: The same. It is NaN where nothing was recorded.
    """

    spec: tf.TensorSpec
    mean: np.ndarray
    deviation: np.ndarray

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The declared bounds. Environments often write "unbounded" as the largest float."""
        low, high = (np.array(getattr(self.spec, end, x), float) for end, x in (("minimum", -1e30), ("maximum", 1e30)))
        return np.where(low > -1e30, low, -np.inf), np.where(high < 1e30, high, np.inf)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the lowest and the highest valid value, which broadcast to `[n, ...]`."""
        low, high = self.bounds
        if specs.reading(self.spec) == "category":
            return low, high
        width = np.maximum(high - low, 1e-6)
        if np.isnan(self.deviation).all():  # Nothing tells whether training kept to the bounds.
            margin = np.inf if _may_leave_bounds(self.spec) else width
            return low - margin, high + margin
        with np.errstate(invalid="ignore"):
            # Values within the bounds cannot have a larger variance than this product (Bhatia-Davis inequality).
            left_bounds = np.square(self.deviation) > (high - self.mean) * (self.mean - low) + 1e-3 * np.square(width)
        reach = np.where(left_bounds, _DEVIATIONS_BEYOND_BOUNDS, _DEVIATIONS) * self.deviation
        reach = np.maximum(reach, 1e-3 * np.abs(self.mean))  # For a number that never varied.
        return np.fmin(low - width, self.mean - reach), np.fmax(high + width, self.mean + reach)

    def example(self, rows: int, generator: np.random.Generator) -> np.ndarray:
        """Returns valid random `[rows, n, ...]` values, like those in training where that is known."""
        (low, high), dtype = self.bounds, self.spec.dtype
        share = generator.random([rows, *self.mean.shape])
        if not (dtype.is_floating or hasattr(self.spec, "minimum") or dtype == tf.uint8):
            return (share < 0.5).astype(bytes if dtype == tf.string else dtype.as_numpy_dtype)
        first, last = (-1, 1) if dtype.is_floating else (0, 255)
        low = np.where(np.isfinite(low), low, np.minimum(first, high - 1))
        high = np.minimum(np.where(np.isfinite(high), high, np.maximum(last, low + 1)), low + 1e6)
        if not dtype.is_floating:
            return np.round(low + share * (high - low)).astype(dtype.as_numpy_dtype)
        usual = self.mean + (4 * share - 2) * self.deviation
        return np.where(np.isnan(usual), low + share * (high - low), usual).astype(dtype.as_numpy_dtype)


def observation_ranges(policy: Policy) -> dict[str, list[Range]]:
    """Returns, by group, the range of each leaf in the order of `tree.flatten`."""
    moments = _moments(policy)
    return {
        name: [Range(spec, x[:, 0], x[:, 1]) for spec, x in zip(tree.flatten(group.observation), own, strict=True)]
        for name, group in team_of(policy).groups.items()
        for own in [moments[name]]
    }


def described(ranges: dict[str, list[Range]], team: Team, names: Names) -> dict[str, dict[str, Any]]:
    """Returns each observation's range by the name of its input, for JSON. What is not finite becomes `None`."""

    def listed(values: np.ndarray) -> Any:
        return np.ma.masked_invalid(values).tolist() if np.isfinite(values).any() else None

    inputs = {}
    for name, group in team.groups.items():
        for (path, _), leaf in zip(tree.flatten_with_path(group.observation), ranges[name], strict=True):
            for index, agent in enumerate(group.agents):
                values = *leaf.bounds, leaf.mean[index, ...], leaf.deviation[index, ...]
                fields = zip(("minimum", "maximum", "mean", "deviation"), map(listed, values), strict=True)
                inputs[names(agent, OBSERVATION, *path)] = dict(fields)
    return inputs


def stored_moments(inputs: dict[str, dict[str, Any]], team: Team, names: Names) -> dict[str, list[np.ndarray | None]]:
    """Returns the result of `Policy._observation_moments` from that of `described`."""

    def of_agent(name: str, spec: tf.TensorSpec) -> list[np.ndarray]:
        return [
            np.broadcast_to(np.array(inputs.get(name, {}).get(x), float), spec.shape) for x in ("mean", "deviation")
        ]

    return {
        name: [
            np.array([of_agent(names(agent, OBSERVATION, *path), spec) for agent in group.agents])
            for path, spec in tree.flatten_with_path(group.observation)
        ]
        for name, group in team.groups.items()
    }


def _may_leave_bounds(spec: tf.TensorSpec) -> bool:
    """Returns whether the spec is of a kind that a Gymnasium `Box` becomes, whose bounds training does not enforce."""
    is_grid = isinstance(spec, specs.QuantitySpec) and spec.shape.rank == 3
    return is_grid or isinstance(spec, specs.SoftBoundedSpec | specs.ImageSpec)


def _moments(policy: Policy) -> dict[str, list[np.ndarray]]:
    """Returns, by group, the `[n, 2, ...]` mean and deviation of each leaf, with NaN where they are not known."""
    found = _of_parts(policy) if isinstance(policy, CompositePolicy) else policy._observation_moments()

    def fitted(group: Group, spec: tf.TensorSpec, moments: Any) -> np.ndarray:
        # A part may have padded the leaf.
        own = np.nan if moments is None else moments[(..., *map(slice, spec.shape))]
        return np.broadcast_to(own, [group.size, 2, *spec.shape])

    return {
        name: [fitted(group, *pair) for pair in zip(leaves, found.get(name, [None] * len(leaves)), strict=True)]
        for name, group in team_of(policy).groups.items()
        for leaves in [tree.flatten(group.observation)]
    }


def _of_parts(policy: CompositePolicy) -> Nest:
    steps = {}
    calls = policy.calls(specs.zeros(policy.time_step_spec, [1]), policy.get_initial_state(1), None)
    for name, (part, view, state, _) in calls.items():
        rows = len(view.step_type)
        steps[name] = PolicyStep(
            tree.map_structure(lambda x, n=rows: tf.constant(np.stack([x] * n)), _moments(part)), state
        )
    return tree.map_structure(lambda leaf: leaf.numpy()[0], policy.joined(steps, 1).action)
