"""Nests: dicts, lists, tuples and namedtuples with tensors or specs as leaves."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

__all__ = ["Nest", "prune_extra_keys"]

Nest: TypeAlias = Any
"""A tensor or a spec, or any dict, list, tuple or namedtuple of nests."""


def prune_extra_keys(narrow: Nest, wide: Nest) -> Nest:
    """Returns `wide` without the dict keys that `narrow` lacks.

    Containers keep `wide`'s types, and keys follow `narrow`'s order. An empty tuple in `narrow` erases that
    subtree. Where the two do not match, that part of `wide` is left as it is, for validation to report.
    """
    narrow, plain = unwrapped(narrow), unwrapped(wide)
    if type(narrow) is tuple and not narrow:
        return ()
    if isinstance(narrow, Mapping) and isinstance(plain, Mapping):
        if any(key not in plain for key in narrow):
            return wide
        items = {key: prune_extra_keys(narrow[key], plain[key]) for key in narrow}
        if isinstance(plain, collections.defaultdict):
            return type(plain)(plain.default_factory, items)
        return _rebuilt(plain, items)
    if isinstance(narrow, list | tuple) and same_container(narrow, plain) and len(narrow) == len(plain):
        return _rebuilt(plain, list(map(prune_extra_keys, narrow, plain)))
    return wide


def unwrapped(node: Nest) -> Nest:
    """Returns the plain container behind the wrapper that a `tf.Module` puts around its attributes."""
    if type(node) is dict:
        return node
    if isinstance(node, list) and type(node).__name__ == "ListWrapper":
        return list(node)
    return getattr(node, "__wrapped__", node) if isinstance(node, Mapping | tuple) else node


def same_container(one: Nest, other: Nest) -> bool:
    """Returns whether two unwrapped nodes are the same kind of container. All mappings count as one kind."""
    return type(one) is type(other) or (isinstance(one, Mapping) and isinstance(other, Mapping))


def path_name(root: str, path: Iterable[Any]) -> str:
    """Returns a leaf's name for messages, such as `experience.reward.scouts`."""
    return ".".join([root, *map(str, path)])


def _rebuilt(like: Any, children: Any) -> Nest:
    return type(like)(*children) if hasattr(like, "_fields") else type(like)(children)
