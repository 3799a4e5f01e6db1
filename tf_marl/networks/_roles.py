"""The names and components of a Keras model's weights."""

import re
from collections.abc import Sequence
from typing import TypeVar, get_args

import keras

from tf_marl._errors import require_choice
from tf_marl._runtime.keras_internals import layers_of
from tf_marl._runtime.weights import Component, Role, role_of

Layer = TypeVar("Layer", bound=keras.Layer)


def in_component(name: Component, layer: Layer) -> Layer:
    """Says how gradient combiners treat a layer's weights, and returns the layer.

    They combine the `"model"` and the `"encoder"` apart, and give `"per_task"` weights the plain mean.
    """
    require_choice("component", name, get_args(Component))
    layer.tf_marl_component = name
    return layer


def roles(
    model: keras.Layer, weights: Sequence[keras.Variable], path: tuple[str, ...], component: Component | None
) -> list[Role]:
    """Returns each weight's `Role`. Layers are numbered in the model's order, as Keras's names count process-wide."""
    marked = {
        id(weight): layer.tf_marl_component
        for layer in layers_of(model)
        if hasattr(layer, "tf_marl_component")
        for weight in layer.variables
    }
    owners = {id(weight): id(layer) for layer in layers_of(model) for weight in layer.variables}
    layers: dict[int, list[str]] = {}
    result = []
    for weight in weights:
        names = layers.setdefault(owner := owners[id(weight)], [])
        is_automatic = re.fullmatch(r"variable(_\d+)?", weight.name) or weight.name in names
        names.append(f"weight_{len(names)}" if is_automatic else weight.name)
        own_path = *path, f"layer_{list(layers).index(owner)}", names[-1]
        result.append(Role(own_path, component or marked.get(id(weight), role_of(weight).component), weight.constraint))
    return result
