"""Copies another team's weights, with inputs, agents and tasks matched by name."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl._runtime.keras_internals import layers_of
from tf_marl._runtime.weights import role_of
from tf_marl.networks._linear import Linear
from tf_marl.networks._model_spec import Part
from tf_marl.networks.features import central_name
from tf_marl.networks.moments import RunningMoments
from tf_marl.networks.stacked import StackedModel
from tf_marl.networks.team_networks import TeamNetworks

Labels = Sequence[Any]
# Of a layer, by name: `[agents, ...]` values, with each kernel as `[inputs, outputs]`.
Weights = dict[str, np.ndarray]


class Renaming(NamedTuple):
    """How our agents and tasks correspond to theirs, where equal names do not say so.

    Attributes:
      agents: By our agent, the one of theirs that it takes after. Groups with none of these are left alone.
      tasks: Our name for each of their tasks, or `None` if we have none.
      sides: By our agent, the task of theirs that stands for its side, if we have no input for that.
    """

    agents: Mapping[str, str]
    tasks: Sequence[str | None]
    sides: Mapping[str, str]


class _Stage(NamedTuple):
    """One model, with a label for each of its inputs, its agents and the tasks.

    Attributes:
      slices: The index of each agent's weights.
      sums: Further labels, each of which stands for the sum of some inputs.
    """

    stacked: StackedModel
    inputs: Labels
    agents: Labels
    tasks: Labels
    slices: Sequence[int]
    sums: Mapping[Any, Labels] = {}

    @property
    def features(self) -> Labels:
        return [label for label in self.inputs if label[0] not in ("task", "side")]


def plain_name(name: str) -> str:
    """Returns the name of an agent or a group as a log spells it."""
    return re.sub(r"\W", "_", name)


def take_networks(ours: TeamNetworks, theirs: TeamNetworks, renaming: Renaming | None = None) -> dict[str, bool]:
    """Takes each stage's layers up to the first that does not fit. Returns whether each layer was taken, by path."""
    sources, taken = _sources(ours, theirs, renaming), dict[str, bool]()
    # A central network names its inputs after the groups.
    prefixes = {central_name(x, ""): central_name(name, "") for name, x in _groups(ours, theirs, renaming).items()}

    def renamed(leaf: str) -> str:
        return next((new + leaf.removeprefix(old) for old, new in prefixes.items() if leaf.startswith(old)), leaf)

    for name, network in ours.items():
        if renaming and name not in sources and ours.view == theirs.view:
            continue
        given, stages = _stages(theirs, sources[name]) if name in sources else {}, _stages(ours, name)
        if renaming:
            given = {kind: _renamed(x, renaming, renamed, ours.view == "state") for kind, x in given.items()}
        counts = {kind: _take_stage(stage, given[kind]) if kind in given else 0 for kind, stage in stages.items()}
        for kind, stage in stages.items():
            taken |= {f"{name}/{kind}/{x}": index < counts[kind] for index, x in enumerate(stage.stacked.named())}
        if counts["model"] and network.parts[0] != theirs[sources[name]].parts[0]:
            taken[f"{name}/action_inputs"] = False  # They have no names, so none of them could be matched.
        if any(counts.values()):
            mine, other = network.encoder, theirs[sources[name]].encoder
            leaves = {renamed(leaf): leaf for leaf in other.normalizers}
            both = mine.normalizers.keys() & leaves.keys()
            taken |= {f"{name}/normalizer/{leaf}": leaf in both for leaf in [*mine.normalizers, *leaves]}
            for leaf in both:
                columns = [(renamed(x[0]), *x[1:]) if isinstance(x, tuple) else x for x in other.columns[leaves[leaf]]]
                take_moments(mine.normalizers[leaf], other.normalizers[leaves[leaf]], mine.columns[leaf], columns)
    return taken


def _groups(ours: TeamNetworks, theirs: TeamNetworks, renaming: Renaming | None) -> dict[str, str]:
    """Returns their group for each of ours that `renaming` covers."""
    pairs = renaming.agents.items() if renaming else ()
    return {ours.team.locate(mine)[0]: theirs.team.locate(other)[0] for mine, other in pairs}


def _sources(ours: TeamNetworks, theirs: TeamNetworks, renaming: Renaming | None) -> dict[str, str]:
    """Returns the name of their network for each of ours that has one."""
    if ours.view != theirs.view:
        return {}
    if renaming and ours.view != "state":
        return _groups(ours, theirs, renaming)
    if len(ours.items()) == len(theirs.items()) == 1:  # A lone group's name does not matter.
        return {ours.items()[0][0]: theirs.items()[0][0]}
    known = {plain_name(name): name for name, _ in theirs.items()}
    return {name: known[plain_name(name)] for name, _ in ours.items() if plain_name(name) in known}


def _renamed(stage: _Stage, renaming: Renaming, renamed: Callable[[str], str], is_central: bool) -> _Stage:
    """Returns their stage under our labels. To us, an agent's id stands for its counterpart's id and for its side."""
    tasks = dict(zip(stage.tasks, renaming.tasks, strict=True))

    def label(part: str, key: Any) -> tuple[str, Any]:
        if part == "task":
            return ("side", key) if tasks[key] is None else (part, tasks[key])
        return ("their agent" if part == "agent" else renamed(part)), key

    if is_central:
        pairs = {index: (index, next(iter(renaming.sides.values()), None)) for index in stage.agents}
    else:
        pairs = {plain_name(x): (plain_name(other), renaming.sides.get(x)) for x, other in renaming.agents.items()}
        pairs = {agent: pair for agent, pair in pairs.items() if pair[0] in stage.agents}
    return stage._replace(
        inputs=[label(*x) for x in stage.inputs],
        agents=list(pairs),
        tasks=renaming.tasks,
        slices=[stage.agents.index(other) for other, _ in pairs.values()],
        sums={("agent", agent): [("their agent", other), ("side", side)] for agent, (other, side) in pairs.items()},
    )


def take_moments(ours: RunningMoments, theirs: RunningMoments, labels: Labels, their_labels: Labels) -> None:
    """Copies their moments into ours, matching the first axis by label. A new label keeps its initial values."""
    for mine, other in zip(ours.variables, theirs.variables, strict=True):
        mine.assign(matched(other.numpy()[None], 1, labels, their_labels, mine.numpy()[None])[0])


def _stages(networks: TeamNetworks, name: str) -> dict[str, _Stage]:
    network, encoder = networks[name], networks[name].encoder
    is_central = networks.view == "state"
    agents = range(network.agents) if is_central else list(map(plain_name, networks.team.groups[name].agents))
    named: dict[str, Labels] = {"agent": agents, "task": networks.team.tasks}

    def stage(stacked: StackedModel, parts: Sequence[Part] = ()) -> _Stage:
        keys = {x.name: named.get(x.name) or [(x.shape, index) for index in range(x.size)] for x in parts if x.size}
        inputs = [(part, key) for part in keys for key in keys[part]]
        return _Stage(stacked, inputs, agents, networks.team.tasks, range(len(agents)))

    stages = {f"encoder/{leaf}": stage(model) for leaf, model in encoder._encoders.items()}
    stages |= {"memory": stage(encoder._cell, encoder.parts[1:])} if encoder._cell else {}
    stages |= {"across": stage(networks.across.stage)} if networks.across else {}
    return stages | {"model": stage(network._model, network.parts)}


def _take_stage(ours: _Stage, theirs: _Stage) -> int:
    """Copies a stage's layers up to the first that does not fit, and returns how many were copied."""
    if ours.inputs and not {x for x in ours.features if x[0] not in ("agent", "extra", "absent")} & set(theirs.inputs):
        return 0
    # An agent that is new takes after one that is not.
    owners = [x if x in theirs.agents else theirs.agents[i % len(theirs.agents)] for i, x in enumerate(ours.agents)]
    owners = owners if ours.stacked.stack else owners[:1]
    readings, count = [(ours.inputs, theirs.inputs), (ours.features, theirs.features)], 0
    for (layer, variables), their_layer in zip(ours.stacked.named().items(), theirs.stacked.named(), strict=False):
        mine, given = _read(ours.stacked, layer), _read(theirs.stacked, their_layer)
        if mine.keys() != given.keys() or _activation(ours.stacked, layer) != _activation(theirs.stacked, their_layer):
            break
        slices = np.array([theirs.slices[theirs.agents.index(owner)] for owner in owners])
        given = {key: x[slices % len(x)] for key, x in given.items()}
        component, fan_in = role_of(next(iter(variables.values()))).component, (_fan_in(mine), _fan_in(given))
        by_task = [(ours.tasks, theirs.tasks)] if ours.tasks and component != "model" else []
        if component == "per_task" and "bias" in mine:
            given = {key: _by_task(x, ours.tasks, theirs.tasks) for key, x in given.items()}
        elif reading := next((x for x in [*by_task, *readings] if tuple(map(len, x)) == fan_in), None):
            given, their_labels = _with_sums(given, reading[1], theirs.sums)
            given = _with_inputs(given, reading[0], their_labels, owners)
            if "kernel" in mine and reading not in by_task:  # A later layer that is just as wide reads this one.
                readings = [x for x in readings if len(x[0]) != len(x[1])]
        if any(given[key].shape != mine[key].shape for key in mine):
            break
        _write(ours.stacked, layer, given)
        count += 1
    return count


def _activation(stage: StackedModel, name: str) -> list[str]:
    """Returns the names of a layer's activations. Under other ones, the same weights would compute something else."""
    layers = [x for x in layers_of(stage.model) if hasattr(x, "activation")]
    own = [x.activation for x in layers if any(role_of(weight).path[-2] == name for weight in x.weights)]
    return [getattr(function, "__name__", type(function).__name__) for function in own]


def _fan_in(weights: Weights) -> int:
    first = weights.get("kernel", next(iter(weights.values())))
    return first.shape[1] if first.ndim in (2, 3) else -1


def _with_sums(given: Weights, labels: Labels, sums: Mapping[Any, Labels]) -> tuple[Weights, Labels]:
    """Adds a row for each of `sums` that has a part among `labels`. Returns the weights and their labels."""
    rows = {label: own for label, parts in sums.items() if (own := [labels.index(x) for x in parts if x in labels])}
    longer = {
        key: np.concatenate([x, *(x[:, own].sum(axis=1, keepdims=True) for own in rows.values())], axis=1)
        for key, x in given.items()
        if key != "bias" and x.shape[1] == len(labels)
    }
    return given | longer, [*labels, *rows]


def _with_inputs(given: Weights, labels: Sequence[Any], their_labels: Sequence[Any], owners: Labels) -> Weights:
    """Rearranges a layer's weights for our inputs.

    A new input starts with no effect, and a new task or agent with the mean of the others'.
    """
    result = dict(given)
    for key, value in given.items():
        if key != "bias" and value.shape[1] == len(their_labels):
            fresh = np.full([len(value), len(labels), *value.shape[2:]], float(key in ("scale", "gamma")), value.dtype)
            for index, label in enumerate(labels):
                kind = label[0] if isinstance(label, tuple) else None
                kin = [
                    i
                    for i, x in enumerate(their_labels)
                    if kind is None or (x[0] == kind and kind in ("agent", "task"))
                ]
                if label not in their_labels and kin:
                    fresh[:, index] = value[:, kin].mean(axis=1)
            result[key] = matched(value, 1, labels, their_labels, fresh)
    if {"kernel", "bias"} <= given.keys():  # Where agents stop sharing weights, each one's id becomes its bias.
        rows = [("agent", x) if ("agent", x) in their_labels and ("agent", x) not in labels else None for x in owners]
        result["bias"] = given["bias"] + [
            kernel[their_labels.index(row)] if row else 0 * kernel[0]
            for kernel, row in zip(given["kernel"], rows, strict=True)
        ]
    return result


def _by_task(value: np.ndarray, tasks: Labels, their_tasks: Labels) -> np.ndarray:
    """Rearranges the last axis, which holds a block for each task, for our tasks. A new task gets the mean block."""
    if not (tasks and their_tasks) or value.shape[-1] % len(their_tasks):
        return value
    blocks = value.reshape(*value.shape[:-1], len(their_tasks), -1)
    fresh = np.repeat(blocks.mean(axis=-2, keepdims=True), len(tasks), axis=-2)
    return matched(blocks, blocks.ndim - 2, tasks, their_tasks, fresh).reshape(*value.shape[:-1], -1)


def matched(value: np.ndarray, axis: int, labels: Labels, their_labels: Labels, fresh: np.ndarray) -> np.ndarray:
    places = {label: index for index, label in enumerate(their_labels)}
    known, result = [index for index, label in enumerate(labels) if label in places], fresh.copy()
    np.moveaxis(result, axis, 0)[known] = np.moveaxis(value, axis, 0)[[places[labels[index]] for index in known]]
    return result


def _read(stage: StackedModel, layer: str) -> Weights:
    values = {key: x.numpy() if stage.stack else x.numpy()[None] for key, x in stage.named()[layer].items()}
    return _oriented(stage, layer, values)


def _write(stage: StackedModel, layer: str, weights: Weights) -> None:
    for key, value in _oriented(stage, layer, weights).items():
        stage.named()[layer][key].assign(tf.cast(value if stage.stack else value[0], stage.named()[layer][key].dtype))


def _oriented(stage: StackedModel, layer: str, weights: Mapping[str, np.ndarray]) -> Weights:
    """Transposes the kernel of a `Linear` that stores it transposed. It converts both to and from `Weights`."""
    linear = [x for x in layers_of(stage.model) if isinstance(x, Linear) and role_of(x.kernel).path[-2] == layer]
    flip = bool(linear and linear[0]._input_axis)
    return {key: np.swapaxes(x, 1, 2) if flip and key == "kernel" else x for key, x in weights.items()}
