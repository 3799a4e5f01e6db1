"""Decodes the tagged nests of converters.json and prune_extra_keys.json."""

import collections
import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

_namedtuple = functools.cache(collections.namedtuple)


def decode(node):
    match node["type"]:
        case "none" | "leaf":
            return node.get("value")
        case "spec":
            return tf.TensorSpec(node["shape"], node["dtype"])
        case "tensor":
            return tf.constant(np.array(node["value"], node["dtype"]).reshape(node["shape"]))
        case "tuple" | "list":
            return {"tuple": tuple, "list": list}[node["type"]](map(decode, node["items"]))
    items = {key: decode(child) for key, child in node["items"]}
    if node["type"] == "namedtuple":
        return _namedtuple(node["name"], tuple(items))(**items)
    return collections.OrderedDict(items) if node["type"] == "OrderedDict" else items


def outline(nest):
    """A value that is equal for two nests only if their containers, key order and leaves' types are."""
    if isinstance(nest, Mapping):
        return type(nest).__name__, [(key, outline(child)) for key, child in nest.items()]
    if isinstance(nest, list | tuple):
        return type(nest).__name__, [outline(child) for child in nest]
    return (nest.shape, nest.dtype) if tf.is_tensor(nest) else nest
