"""Names for a Keras optimizer's variables, which it keeps in a list."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_marl._runtime.module import backend_variable
from tf_marl._runtime.tf_internals import Converted

Path: TypeAlias = tuple[str, ...]


def named_slots(
    optimizer: keras.optimizers.Optimizer, stand_ins: Mapping[Path, Sequence[keras.Variable]]
) -> dict[Path, Any]:
    """Returns the optimizer's variables by kind, such as `momentum`, and weight's path, stacked over agents.

    Args:
      stand_ins: For each weight, the variables that the optimizer steps: one, or one for each agent.
    """
    prefixes = [(f"{x.path.replace('/', '_')}_", path, len(parts)) for path, parts in stand_ins.items() for x in parts]
    prefixes.sort(key=lambda entry: -len(entry[0]))
    slots: dict[Path, list[tf.Variable]] = {}
    for variable in optimizer.variables:
        # Keras starts a slot's name with its weight's. If weights share a name, the first without this slot gets it.
        owners = [((variable.name.removeprefix(x), *path), n) for x, path, n in prefixes if variable.name.startswith(x)]
        name = next((name for name, count in owners if len(slots.get(name, ())) < count), None)
        slots.setdefault(name or unused((variable.name,), slots), []).append(backend_variable(variable))
    return {name: parts[0] if len(parts) == 1 else _stacked(parts) for name, parts in slots.items()}


def unused(path: Path, taken: Mapping[Path, Any]) -> Path:
    """Returns `path`, with underscores added to its last part until it is not in `taken`."""
    return unused((*path[:-1], f"{path[-1]}_"), taken) if path in taken else path


def _stacked(parts: Sequence[tf.Variable]) -> Converted:
    def write(value: tf.Tensor) -> None:
        for part, own in zip(parts, tf.unstack(value), strict=True):
            part.assign(own)

    return Converted(parts, lambda: tf.stack(parts), write)
