"""Records a player's episodes in an environment as a log."""

import array
import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import compilation, environments, rng
from tf_marl._errors import UsageError, require_count, require_range
from tf_marl._runtime.memory import require_memory
from tf_marl.config.gin_files import PathLike
from tf_marl.data.columns import ACTING, EPISODE, INFO, NEXT_OBSERVATION, REWARD, TERMINATED, TRUNCATED
from tf_marl.data.writing import require_writable, write
from tf_marl.drivers.quotas import MAX_STEPS
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.environments.native.stepped import Stepped
from tf_marl.evaluation.evaluator import MOST_EPISODES, sampling
from tf_marl.evaluation.games import PythonGame
from tf_marl.nest_utils import Nest
from tf_marl.policies import Policy, RandomPolicy
from tf_marl.policies.introspection import team_of
from tf_marl.policies.script import Script, ScriptPolicy, is_script, scripts_errors
from tf_marl.runs import loading
from tf_marl.runs.directory import run_of
from tf_marl.runs.players import FixedSeats, by_agent, resolved
from tf_marl.seats.fixed import Source, with_fixed
from tf_marl.seats.names import members, own_seat
from tf_marl.serving.interface import ACTION, ACTION_MASK, ALIVE, OBSERVATION, STATE, TASK_ID, Names
from tf_marl.teams import Team
from tf_marl.trajectories import StepType, Trajectory

_MOST_COPIES = 32
# Moves are joined in blocks of this many, since a small array takes far more memory than its numbers.
_BLOCK = 256


def record(
    source: PathLike | Policy | Script,
    env: MakeEnv,
    out: PathLike,
    episodes: int,
    *,
    sample: bool = False,
    seed: int = 0,
) -> int:
    """Plays `episodes` whole episodes, of each task on a task set, into a log. It returns the number of steps.

    Each number in `info` gets a column `info/<key>`, on which a limit can be set.

    Args:
      source: Who plays: `"random"`, a run directory, an export, a `Policy`, or a function or its name, as in
        "module:function" or "file.py:function". That is called as `function(agent, observation)`, in the environment's
        own terms, and plays one episode at a time. A run's fixed seats are played, and logged, as in that run.
      env: Anything that `environments.load` takes.
      out: An `.npz`, `.csv` or `.parquet` file, or with no suffix the folder of a Minari dataset. An earlier
        recording there is replaced.
      episodes: How many to play.
      sample: Whether a policy draws its actions, in place of taking the likeliest.
      seed: Seeds the episodes and the draws.
    """
    require_count(episodes=episodes)
    require_range(1, MOST_EPISODES, episodes=episodes)
    require_writable(path := Path(out).expanduser())
    player = resolved(source)
    copies = 1 if is_script(player) else min(episodes, _MOST_COPIES)
    if sample and not isinstance(player, Policy):
        raise UsageError("Only a run or an export has a choice between its likeliest action and a sampled one.")
    with contextlib.ExitStack() as stack:
        sums = dict.fromkeys(environments.Adapter()._reductions, "sum")
        sums |= {} if "*" in sums else dict.fromkeys(loading.setting("limits") or (), "sum")
        loaded = stack.enter_context(environments.load(env, copies, info=sums))
        world: Any = Stepped(loaded) if isinstance(loaded, environments.NativeEnvironment) else loaded
        if isinstance(player, Policy):
            fixed = _fixed_seats(source, player, env, world, stack)
            policy: Policy = with_fixed(sampling(player) if sample else player, world, fixed)[0]
        elif not callable(player):
            policy = RandomPolicy(world.time_step_spec(), world.action_spec())
        else:
            policy = ScriptPolicy(player, world.team, world.ask if isinstance(world, Adapted) else None)
            stack.enter_context(compilation.mode("graph"))  # XLA cannot call Python.
            stack.enter_context(scripts_errors())
        columns = _columns(world.team, *_played(policy, world, episodes, rng.as_seed(seed, "record")))
    write(path, columns, world.team)
    return len(columns[EPISODE])


def _fixed_seats(
    source: Any, player: Policy, env: MakeEnv, world: Any, stack: contextlib.ExitStack
) -> dict[Any, Source]:
    """Returns who played the seats that a run's policy leaves empty."""
    run = run_of(source) if isinstance(source, str | Path) else None
    if run is None or len(team_of(player).agents) >= len(world.team.agents):
        return {}
    with loading.configured_env(run.root, env):
        fixed = by_agent(FixedSeats(loading.setting("fixed") or {}, run, stack).sources, loading.setting("seats"))
    agents = members(world.team, {name: [name] if isinstance(name, str) else name for name in fixed})
    for name, function in fixed.items():
        if is_script(function):
            stack.enter_context(compilation.mode("graph"))  # XLA cannot call Python.
            stack.enter_context(scripts_errors())
            fixed[name] = _asking(function, agents[name], world) if isinstance(world, Adapted) else function
    return fixed


def _asking(function: Script, agents: tuple[str, ...], env: Adapted) -> Policy:
    """Returns a script's seat as a policy, since the actions of a script that the environment calls are not logged."""
    seat = own_seat(env.team, agents)

    def ask(_: Script) -> Nest:
        actions = env.ask(lambda agent, seen: function(agent, seen) if str(agent) in agents else NotImplemented)
        return tree.map_structure(np.asarray, seat.inward(actions, 1))

    return ScriptPolicy(function, seat.inner, ask)


def _played(policy: Policy, env: Any, episodes: int, seed: tf.Tensor) -> tuple[Trajectory, Nest, dict[str, np.ndarray]]:
    """Returns the steps that count, each copy's in order, the observations that they led to, and `info`'s sums then."""
    blocks, moves, size, steps = [], [], 0, 0
    sums: dict[str, array.array[float]] = {}
    for frame, following, counts in PythonGame(policy, env, episodes, MAX_STEPS).moves(seed):
        moves.append(
            tree.map_structure(lambda x, own=counts: x[own], (frame, following.observation, np.arange(len(counts))))
        )
        numbers, count = _numbers_so_far(env), int(counts.sum())
        for key in numbers.keys() - sums.keys():
            sums[key] = array.array("d", bytes(8 * steps))
        for key, column in sums.items():
            column.extend(np.nan_to_num(numbers[key])[counts] if key in numbers else [0.0] * count)
        steps += count
        if len(moves) == _BLOCK:
            blocks.append(_joined(moves))
            moves, size = [], size + sum(leaf.nbytes for leaf in tree.flatten(blocks[-1]))
            require_memory(
                "A log, with a size", size + 8 * steps * len(sums), 3, "bytes"
            )  # Joining and writing take two more copies.
    frames, reached, copies = _joined(blocks + moves)
    blocks.clear()
    order = np.argsort(copies, kind="stable")
    return tree.map_structure(lambda leaf: leaf[order], (frames, reached, {x: np.array(sums[x]) for x in sorted(sums)}))


def _numbers_so_far(env: Any) -> dict[str, np.ndarray]:
    if not isinstance(env, Adapted):
        return {key: np.asarray(values, float) for key, values in env.info().items()}
    rows = env.numbers_so_far()
    return {key: np.array([row.get(key, 0.0) for row in rows]) for key in set().union(*rows)}


def _joined(parts: list[Nest]) -> Nest:
    return tree.map_structure(lambda *leaves: np.concatenate(leaves), *parts)


def _columns(team: Team, frames: Trajectory, following: Nest, sums: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    names, observation, ends = Names.of(team), frames.observation, frames.next_step_type == StepType.LAST
    columns = {
        EPISODE: np.cumsum(frames.step_type == StepType.FIRST) - 1,
        TERMINATED: ends & (frames.discount == 0),
        TRUNCATED: ends & (frames.discount != 0),
    }
    columns |= {names(STATE, *path): leaf for path, leaf in tree.flatten_with_path(observation.get(STATE, ()))}
    columns |= {TASK_ID: observation[TASK_ID]} if team.tasks else {}
    for name, group in team.groups.items():
        own = observation["groups"][name]
        fields = {OBSERVATION: own[OBSERVATION], ACTION: frames.action[name], REWARD: frames.reward[name]}
        fields |= {NEXT_OBSERVATION: following["groups"][name][OBSERVATION]}
        fields |= {ACTION_MASK: group._mask_for_environment(own[ACTION_MASK])} if group.masked else {}
        fields |= {} if own[ALIVE].all() else {ALIVE: own[ALIVE]}
        fields |= {ACTING: own[ACTING]} if team.takes_turns else {}
        columns |= {key: value.numpy() for key, value in names.by_agent(group, fields).items()}
    for key, total in sums.items():
        before = np.where(frames.step_type == StepType.FIRST, 0, np.roll(total, 1))
        columns[INFO + key] = (total - before).astype(np.float32)
    return columns
