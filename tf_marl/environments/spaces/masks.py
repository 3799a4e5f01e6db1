"""Converts action masks from the forms that environments give them in.

A time step holds a mask flat, with a dict's keys in sorted order. An environment's own flat mask follows its space,
as Gymnasium's `flatten` does.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree
from gymnasium import spaces

from tf_marl.environments.spaces.leaves import Leaf, choices, mapped
from tf_marl.nest_utils import Nest

METHOD = "action_masks"
"""Where environments that were written for Stable-Baselines3's MaskablePPO give their masks."""


def mask_order(action: Nest) -> tuple[int, ...]:
    """Returns the indices of the sorted leaves in the space's own order, or `()` if a flat mask is the same in both."""
    indices, order = {id(leaf): index for index, leaf in enumerate(tree.flatten(action))}, list[Leaf]()
    mapped(order.append, action)
    discrete = [indices[id(leaf)] for leaf in order if leaf.choices.size]
    return () if discrete == sorted(discrete) else tuple(indices[id(leaf)] for leaf in order)


def sorting(action: Nest) -> np.ndarray | slice:
    """Returns the index that puts the environment's flat mask into sorted order."""
    if not (order := mask_order(action)):
        return slice(None)
    sizes = np.array([leaf.choices.sum() for leaf in tree.flatten(action)])
    return np.argsort(np.repeat(order, sizes[list(order)]), kind="stable")


def flat_mask(mask: Any, action: Nest, reorder: bool) -> np.ndarray:
    """Converts a mask that is flat, or in the form that Gymnasium's `sample` takes, to that of a time step."""
    if mask is None:
        return np.ones(choices(action).sum(), bool)
    if isinstance(action, Leaf):
        flags = np.concatenate(tree.flatten(mask), axis=None)
        if _is_by_bit(flags, action):  # 0 and 1 fix a bit, and 2 frees it.
            return np.stack([flags != 1, flags != 0], axis=-1).ravel()
        return flags.reshape(action.choices.sum())
    if _is_flat(mask):
        return np.reshape(mask, choices(action).sum())[sorting(action) if reorder else slice(None)]
    keys = sorted(action) if isinstance(action, Mapping) else range(len(action))
    return np.concatenate([flat_mask(mask[key], action[key], reorder) for key in keys if choices(action[key]).size])


def masks_by_bit(mask: Any, action: Nest) -> Iterator[np.ndarray]:
    """Yields the parts of a mask that have one entry for each bit of a `MultiBinary`, as its `sample` takes them."""
    if mask is None:
        return
    if isinstance(action, Leaf):
        if _is_by_bit(flags := np.concatenate(tree.flatten(mask), axis=None), action):
            yield flags
    elif not _is_flat(mask):
        for key in action if isinstance(action, Mapping) else range(len(action)):
            yield from masks_by_bit(mask[key], action[key]) if choices(action[key]).size else ()


def _is_by_bit(flags: np.ndarray, action: Leaf) -> bool:
    return action.kind is spaces.MultiBinary and flags.size == action.low.size


def _is_flat(mask: Any) -> bool:
    if isinstance(mask, np.ndarray):
        return mask.dtype != object
    return isinstance(mask, list | tuple) and all(map(np.isscalar, mask))


class MaskMethod(NamedTuple):
    """An environment's method or attribute as a function of the agent, and whether that is passed on to it."""

    ask: Callable[[Any], Any]
    takes_agent: bool


def mask_method(env: Any, name: str) -> MaskMethod | None:
    """Returns the method or attribute `name` of `env` or of what it wraps."""
    # Only wrappers are followed. A simulator that an environment keeps in `_env` may mask other actions.
    layers = [env]
    while (inner := getattr(layers[-1], "env", None)) is not None and not any(inner is x for x in layers):
        layers.append(inner)
    owner = next((layer for layer in (*layers, getattr(env, "unwrapped", env)) if hasattr(layer, name)), None)
    if owner is None:
        return None
    if not callable(method := getattr(owner, name)):
        return MaskMethod(lambda _: getattr(owner, name), takes_agent=False)
    parameters = inspect.signature(method).parameters.values()
    takes_agent = any(x.default is x.empty and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in parameters)
    return MaskMethod(method if takes_agent else lambda _: method(), takes_agent)
