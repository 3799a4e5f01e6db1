"""The commands that bring stored runs together with an environment."""

import argparse
import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any

import tf_marl
from tf_marl import environments, training
from tf_marl._errors import UsageError, require_range
from tf_marl.agents import Objective
from tf_marl.evaluation import Evaluation, Tournament
from tf_marl.evaluation._evaluator import sampling
from tf_marl.evaluation._fixed import with_fixed
from tf_marl.evaluation._pictures import picture_path
from tf_marl.policies import Policy
from tf_marl.policies._introspection import unwrapped_policy
from tf_marl.policies._members import members_of
from tf_marl.training import _trained
from tf_marl.training._casting import sides_of
from tf_marl.training._directory import RunDirectory
from tf_marl.training._opponents._sources import FixedSeats, by_agent, resolved

_COPIES = 32


def evaluation(arguments: argparse.Namespace) -> Evaluation:
    root = arguments.root_dir
    policy = _trained.latest_policy(root)
    opened = functools.partial(_trained.environment, root, arguments.env, bindings=arguments.gin_param)
    with contextlib.ExitStack() as stack:
        env = stack.enter_context(opened(copies=arguments.episodes, render=False))
        own = FixedSeats(_trained.setting("fixed") or {}, RunDirectory(root), stack, leave_out=arguments.fixed)
        fixed = by_agent(own.sources | FixedSeats(arguments.fixed, None, stack).sources, _trained.setting("seats"))
        try:
            with_fixed(policy, env, fixed)
        except UsageError:
            if (resized := _trained.resized(root, env.team)) is None:
                raise
            policy = resized
        played = sampling(policy) if arguments.sample else policy
        if arguments.video:
            with opened(copies=1, render=True) as drawing:
                tf_marl.evaluation.record_video(played, drawing, arguments.video, arguments.seed, fixed=fixed)
        options: Any = {"baselines": not arguments.no_baselines, "fixed": fixed}
        result = tf_marl.evaluation.evaluate(played, env, arguments.episodes, arguments.seed, **options)
        is_mixture = isinstance(_trained.setting("opponents"), training.Psro)
        with contextlib.suppress(UsageError):  # Most games are too large.
            if env._game_tree():
                exact = tf_marl.evaluation.exploitability(training.load_policy(root) if is_mixture else policy, env)
                result = dataclasses.replace(result, exploitability=exact)
    return result


def tournament(arguments: argparse.Namespace) -> Tournament:
    names = arguments.root_dirs
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{twice[0]} is named twice.")
    if missing := [name for name in names if not Path(name).expanduser().is_dir()]:
        raise UsageError(f"There is no run directory or export {missing[0]}.")
    if arguments.out:
        picture_path(arguments.out)
    policies: Any = {name: resolved(Path(name)) for name in names}
    copies, run = min(arguments.episodes, _COPIES), next((name for name in names if RunDirectory(name).exists), None)
    with contextlib.ExitStack() as stack:
        if run:
            env = stack.enter_context(_trained.environment(run, arguments.env, copies, False, arguments.gin_param))
        elif arguments.env:
            naming = f"tf_marl.training.train.env = {arguments.env!r}"
            stack.enter_context(training.configured(bindings=[*arguments.gin_param, naming]))
            env = stack.enter_context(environments.load(arguments.env, copies))
        else:
            raise UsageError("An export does not say where it plays. Name the environment with `--env`.")
        seats = _trained.setting("seats")
        seats = {name: [x] if isinstance(x, str) else x for name, x in seats.items()} if isinstance(seats, dict) else {}
        has_sides = seats or _trained.setting("opponents") or Objective().teams not in ("one", "own")
        sides = sides_of(env.team, seats) if has_sides else None
        result = tf_marl.evaluation.tournament(policies, env, arguments.episodes, arguments.seed, sides=sides)
    if arguments.out:
        result.plot(arguments.out)
    return result


def exported_policy(arguments: argparse.Namespace) -> Policy:
    root = arguments.root_dir
    if arguments.env or arguments.gin_param:
        with _trained.environment(root, arguments.env, 1, False, arguments.gin_param) as env:
            team = env.team
        if arguments.member is not None or (resized := _trained.resized(root, team)) is None:
            raise UsageError("Only a team that was trained with `attention` can be exported for another environment.")
        return resized
    policy = training.load_policy(root)
    if arguments.member is None:
        return policy
    member, weights = members_of(unwrapped_policy(policy))
    require_range(0, len(next(iter(weights.values()))) - 1, member=arguments.member)
    return member(arguments.member)
