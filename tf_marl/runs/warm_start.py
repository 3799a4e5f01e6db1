"""Starts a run from the weights that another run serves."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl.agents import Agent
from tf_marl.config.gin_files import PathLike
from tf_marl.networks import RunningMoments, TeamNetworks
from tf_marl.networks.transfer import matched, plain_name, take_moments, take_networks
from tf_marl.policies import HoldingPolicy
from tf_marl.policies.introspection import nested_policies, team_of, unwrapped_policy
from tf_marl.runs import loading
from tf_marl.seats.composite import Placement, algorithms_of, learners_of
from tf_marl.seats.counterparts import Counterpart, acting_otherwise, counterparts
from tf_marl.seats.league import Opponents
from tf_marl.seats.population import Population, population_of
from tf_marl.seats.psro import Psro
from tf_marl.teams import Team

_LOG = logging.getLogger("tf_marl")
_POLICY = "policy"

# By path, whether each part of an algorithm was taken.
_Taken = dict[str, bool]


def can_share_learner(parent: PathLike, opponents: Opponents) -> bool:
    """Returns whether one learner for several sides can go on from the run `parent`, each side acting as it did."""
    population = population_of(loading.load_agent(parent))
    if population is None or len(population.learners) == len(population.sides):
        return False
    return isinstance(opponents, Psro) or not population.serves_pool  # A mixture's sides serve different members.


def warm_start(agent: Agent, parent: PathLike) -> bool:
    """Gives `agent` what fits of the weights that the run `parent` serves. Returns whether a critic starts afresh.

    Raises:
      UsageError: Nothing fits, or the seats are so arranged that an agent could not act as it did in the parent.
    """
    source, population = loading.load_agent(parent), population_of(agent)
    weights = _member_weights(source)
    keeps_mixture = bool(population and population.serves_pool and _take_mixture(agent, population, source, weights))
    members = {name: int(np.argmax(sum(weights.values()) if keeps_mixture else x)) for name, x in weights.items()}
    results = [_take(own, agent, source, members) for own in algorithms_of(agent)]
    if not any(flag for taken, _ in results for path, flag in taken.items() if path.startswith(_POLICY)):
        raise UsageError(
            f"Nothing of the policy in {parent} fits this one. They need the same observations, names of groups, and "
            "width and activation in the first layer. If it was cloned from a log, clone it with `--env`."
        )
    if population and not keeps_mixture:
        population.store(0)
    for policy in nested_policies(agent.collect_policy):
        if isinstance(policy, HoldingPolicy):
            policy.first_share.assign(0.0)
    fresh = [path for taken, _ in results for path, flag in taken.items() if path.startswith(_POLICY) and not flag]
    causes = _changes(team_of(agent.policy), team_of(source.policy), fresh) or _compare_actions(agent, source, parent)
    for taken, _ in results:
        took, afresh = (_summary([path for path in taken if taken[path] == flag], taken) for flag in (True, False))
        _LOG.info("Taken from %s: %s. Afresh: %s.", parent, took or "nothing", f"{afresh}, the optimizers".lstrip(", "))
    if weights and not keeps_mixture:
        shares = ", ".join(f"{x.max():.0%} for {name}" for name, x in weights.items())
        _LOG.info("Of its mixture, each side takes the heaviest member, whose weight is %s.", shares)
    if causes:
        _LOG.warning("Warning: the policy will not act just as its parent did: %s.", "; ".join(causes))
    return any(has_fresh_critic for _, has_fresh_critic in results)


def has_batch_normalized_critic(agent: Agent) -> bool:
    """Returns whether a critic normalises batches. It then gives its parent's values only on its parent's replay."""
    parts = [part for own in learners_of(agent) for path, part in _parts(own) if not path.startswith(_POLICY)]
    return any(network.normalizes_batches for x in parts if isinstance(x, TeamNetworks) for _, network in x.items())


def _member_weights(agent: Agent) -> dict[str, np.ndarray]:
    """Returns the weights of each agent's members, if `agent` serves a mixture."""
    if (population := population_of(agent)) is None or not population.serves_pool:
        return {}
    sides = zip(population.sides.values(), population.member_weights(), strict=True)
    return {name: weights for own, weights in sides for name in own}


def _take_mixture(agent: Agent, population: Population, source: Agent, weights: Mapping[str, np.ndarray]) -> bool:
    """Fills the pools with the members that `source` serves. Returns whether it has a mixture for these sides."""
    if not all(own[0] in weights for own in population.sides.values()):
        return False
    by_side = np.array([weights[own[0]] for own in population.sides.values()])
    used, kept = np.flatnonzero(by_side.sum(axis=0)), np.zeros_like(population.member_weights())
    if len(used) > kept.shape[1]:
        raise UsageError(f"The parent's mixture has {len(used)} members, which is more than `Psro.capacity`.")
    for index, member in enumerate(used):
        for own in algorithms_of(agent):
            _take(own, agent, source, dict.fromkeys(weights, int(member)))
        population.store(index)
    kept[:, : len(used)] = by_side[:, used]
    population.set_member_weights(kept)
    return True


def _take(own: Placement, agent: Agent, source: Agent, members: Mapping[str, int]) -> tuple[_Taken, bool]:
    """Fills one of the algorithms in `agent`. Returns what was taken, and whether its critic starts afresh."""
    ours, found = dict(_parts(own.agent)), counterparts(own, agent, source, members)
    networks = tuple(path for path, part in ours.items() if isinstance(part, TeamNetworks | keras.Layer))
    taken: _Taken = {}
    for counterpart in found:
        if counterpart.member is not None and (population := population_of(source)):
            for pool in population.pools.values():
                pool.load(counterpart.member)
        theirs = {path: x for path, x in _parts(counterpart.agent) if counterpart.is_whole or path.startswith(_POLICY)}
        taken |= _take_weights(ours, theirs, team_of(own.agent.policy).tasks, counterpart)
    for path, part in ours.items():
        if isinstance(part, TeamNetworks) and path not in taken:  # A group that no counterpart has starts afresh.
            groups = [f"{path}/{name}" for name, _ in part.items()]
            taken |= {group: False for group in groups if not any(x.startswith(f"{group}/") for x in taken)}
    has_fresh_critic = any(x.startswith(networks) and not (flag or x.startswith(_POLICY)) for x, flag in taken.items())
    # These give a critic's outputs their units.
    for path, part in ours.items():
        if isinstance(part, RunningMoments):
            fits = not has_fresh_critic and type(other := theirs.get(path)) is type(part)
            taken[path] = fits and _take_scales(part, other, team_of(own.agent.policy).tasks, counterpart)
    for module in own.agent.submodules:
        if isinstance(module, TeamNetworks) and module._catch_up:
            module._catch_up()
    return taken, has_fresh_critic


def _take_weights(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], tasks: Sequence[str], counterpart: Counterpart
) -> _Taken:
    taken: _Taken = {}
    for path, part in ours.items():
        other = theirs.get(path)
        if isinstance(part, TeamNetworks):
            renaming = counterpart.renaming
            layers = take_networks(part, other, renaming) if isinstance(other, TeamNetworks) else {"": False}
            taken |= {f"{path}/{layer}".rstrip("/"): flag for layer, flag in layers.items()}
        elif not isinstance(part, RunningMoments):
            taken[path] = _take_plain(part, other, tasks, counterpart.tasks)
    return taken


def _changes(ours: Team, theirs: Team, fresh: Sequence[str]) -> list[str]:
    """Names the changes to the team or the network that make the policy act otherwise than its parent did."""
    before = {plain_name(agent): group.action for group in theirs.groups.values() for agent in group.agents}
    now = {agent: group.action for group in ours.groups.values() for agent in group.agents}
    if len(before) == len(now) == 1:  # A lone agent's name does not matter.
        before = dict.fromkeys(map(plain_name, now), *before.values())
    causes = [f"{', '.join(fresh)} start{'s' * (len(fresh) == 1)} afresh"] if fresh else []
    if new := [agent for agent in now if plain_name(agent) not in before]:
        causes.append(f"it had no {', '.join(map(repr, new))}")
    if other := [agent for agent in now if before.get(plain_name(agent), now[agent]) != now[agent]]:
        causes.append(f"the actions of {other[0]!r} were {before[plain_name(other[0])]}, and are now {now[other[0]]}")
    return causes


def _compare_actions(agent: Agent, source: Agent, parent: PathLike) -> list[str]:
    """Compares the two policies' actions after all weights were copied, and returns the cause of any difference.

    A difference that only the seats can cause is an error.
    """
    if not (different := ", ".join(map(repr, acting_otherwise(agent, source)))):
        return []
    ours, theirs = ([[list(side.values()) for side in x.sides] for x in algorithms_of(y)] for y in (agent, source))
    if ours != theirs:
        raise UsageError(
            f"In this run's seats, {different} would not act as in {parent}: the same weights compute something else "
            "here. Keep the parent's seats, algorithm and network, or clone it with `record` and `bc`."
        )
    return [f"its algorithm or its `Architecture` uses the same weights in another way for {different}"]


def _parts(agent: Agent) -> Iterator[tuple[str, Any]]:
    """Yields what holds weights or moments, but for targets, by the path of public attributes that leads to it."""
    pending, seen = [(_POLICY, unwrapped_policy(agent.policy)), ("", agent)], set()
    while pending:
        path, value = pending.pop(0)
        if id(value) in seen or getattr(value, "_catch_up", None):
            continue
        seen.add(id(value))
        is_weight = isinstance(value, tf.Variable | keras.Variable) and value.trainable
        if is_weight or isinstance(value, TeamNetworks | RunningMoments | keras.Layer):
            yield path.removesuffix("/networks"), value
        elif isinstance(value, tf.Module):
            pending += [(f"{path}/{name}".lstrip("/"), x) for name, x in vars(value).items() if name[0] != "_"]


def _take_scales(ours: Any, theirs: Any, tasks: Sequence[str], counterpart: Counterpart) -> bool:
    shape, their_shape = ours.mean.shape, theirs.mean.shape
    if shape.rank == their_shape.rank == 2 and shape[1] == their_shape[1]:
        take_moments(ours, theirs, tasks, counterpart.tasks)
    elif shape == their_shape:
        take_moments(ours, theirs, range(shape[0]), range(shape[0]))
    elif counterpart.side is not None and shape == their_shape[1:]:
        for mine, other in zip(ours.variables, theirs.variables, strict=True):
            mine.assign(other[counterpart.side])
    else:
        return False
    return True


def _take_plain(part: Any, other: Any, tasks: Sequence[str], their_tasks: Sequence[str | None]) -> bool:
    """Takes a Keras layer or a variable if the shapes agree. A variable may have a row for each task."""
    if type(part) is not type(other):
        return False
    is_layer = isinstance(part, keras.Layer)
    has_rows = not is_layer and len(part.shape) > 0
    if has_rows and (*part.shape, len(their_tasks)) == (len(tasks), *other.shape[1:], *other.shape[:1]):
        part.assign(matched(other.numpy(), 0, tasks, their_tasks, part.numpy()))
        return True
    mine, given = (x.weights if is_layer else [x] for x in (part, other))
    if [x.shape for x in mine] != [x.shape for x in given]:
        return False
    for variable, value in zip(mine, given, strict=True):
        variable.assign(value)
    return True


def _summary(paths: list[str], every: dict[str, bool]) -> str:
    """Lists the paths. Those that share a first part, and are all that do, are listed as that part."""
    mixed = {path.split("/")[0] for path in every if path not in paths}
    return ", ".join(dict.fromkeys(path if path.split("/")[0] in mixed else path.split("/")[0] for path in paths))
