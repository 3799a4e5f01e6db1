"""Scores the exports of experiments on the packages whose games they were trained to play.

    python benchmarks/originals.py battle_2s3z --seeds 1 2 3            trains, times and scores each seed
    python benchmarks/originals.py battle_2s3z --export runs/a/policy   scores an export that exists

A score is the mean over fresh episodes, played through the SavedModel's signatures alone. A time covers the whole
`tf-marl train` command. The battles need `jaxmarl==0.2.0`, and the others `lbforaging`, `rware` and `mpe2`.
"""

import argparse
import functools
import importlib
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium
import harness
import numpy as np
import tensorflow as tf


class Player:
    """An export that plays a batch of episodes side by side, from their start."""

    def __init__(self, path, sampled, episodes):
        self._model = tf.saved_model.load(str(path))
        self._act = self._model.signatures["sample" if sampled else "serving_default"]
        self._inputs = self._act.structured_input_signature[1]
        self._states = {
            name: tf.zeros([episodes, *spec.shape[1:]])
            for name, spec in self._inputs.items()
            if name.endswith("__state")
        }
        self._step = 0

    def __call__(self, **fields):
        """Each agent's actions, from dicts by agent of its `observation`, and of its `action_mask` and `alive`."""
        self._step += 1
        offered = {f"{agent}__{field}": x for field, by_agent in fields.items() for agent, x in by_agent.items()}
        offered |= self._states | {"seed": [0, self._step]}
        outputs = self._act(**{name: tf.cast(np.asarray(offered[name]), x.dtype) for name, x in self._inputs.items()})
        self._states = {name: outputs[name] for name in self._states}
        return {agent: outputs[f"{agent}__action"].numpy() for agent in fields["observation"]}


def battles_won(scenario, player, episodes):
    """Whether each battle against SMAX's script ends with an ally alive and no enemy."""
    import jax
    from jaxmarl.environments import smax

    env = smax.HeuristicEnemySMAX(scenario=smax.map_name_to_scenario(scenario))
    reset, step, masks = (jax.jit(jax.vmap(function)) for function in (env.reset, env.step_env, env.get_avail_actions))
    keys = iter(jax.random.split(jax.random.key(0), (env.max_steps + 2, episodes)))
    seen, state = reset(next(keys))
    won, running = np.zeros(episodes, bool), np.ones(episodes, bool)
    while running.any():
        alive = dict(zip(env.agents, state.state.unit_alive.T, strict=False))
        actions = player(observation={x: seen[x] for x in env.agents}, action_mask=masks(state), alive=alive)
        seen, state, _, done, _ = step(next(keys), state, actions)
        allies, enemies = np.split(np.asarray(state.state.unit_alive), [env.num_allies], axis=1)
        won |= running & allies.any(axis=1) & ~enemies.any(axis=1)
        running &= ~np.asarray(done["__all__"])
    return won


def team_returns(name, player, episodes):
    """The sum of all agents' rewards in each episode of a Gymnasium environment with a tuple of agents."""
    envs = [gymnasium.make(name, disable_env_checker=True) for _ in range(episodes)]
    seen = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    agents = [f"agent_{index}" for index in range(seen.shape[1])]
    returns, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():
        observations = dict(zip(agents, seen.swapaxes(0, 1), strict=True))
        actions = player(observation=observations, alive=dict.fromkeys(agents, running))
        for copy in np.flatnonzero(running):
            seen[copy], rewards, terminated, truncated, _ = envs[copy].step([actions[x][copy] for x in agents])
            returns[copy] += sum(rewards)
            running[copy] = not (terminated or truncated)
    return returns


def particle_returns(name, player, episodes, **arguments):
    """The same for one of `mpe2`'s games, whose episodes all have one length."""
    envs = [importlib.import_module(f"mpe2.{name}").parallel_env(**arguments) for _ in range(episodes)]
    seen, returns = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)], np.zeros(episodes)
    while agents := envs[0].agents:
        actions = player(observation={agent: [each[agent] for each in seen] for agent in agents})
        for copy, env in enumerate(envs):
            seen[copy], rewards, *_ = env.step({agent: own[copy] for agent, own in actions.items()})
            returns[copy] += sum(rewards.values())
    return returns


class Experiment(NamedTuple):
    play: Callable
    original: str
    sampled: bool = False


EXPERIMENTS = {
    "battle_2s3z": Experiment(battles_won, "2s3z"),
    "battle_5m_vs_6m": Experiment(battles_won, "5m_vs_6m"),
    "battle_smacv2_5_units": Experiment(battles_won, "smacv2_5_units"),
    "foraging_8x8_coop": Experiment(team_returns, "lbforaging:Foraging-8x8-2p-2f-coop-v3"),
    "warehouse_tiny_4ag": Experiment(team_returns, "rware:rware-tiny-4ag-v2", sampled=True),
    "mappo_spread": Experiment(particle_returns, "simple_spread_v4"),
    "happo_speaker_listener": Experiment(particle_returns, "simple_speaker_listener_v4"),
}


def score(experiment, episodes, export):
    """Prints the export's score with its standard error, and returns it."""
    results = experiment.play(experiment.original, Player(export, experiment.sampled, episodes), episodes)
    how = f"{episodes} {'sampled' if experiment.sampled else 'greedy'} episodes of {experiment.original}"
    error = results.std() / np.sqrt(episodes)
    print(f"  {experiment.play.__name__}: {results.mean():.3f} ± {error:.3f} over {how}", flush=True)
    return float(results.mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", choices=EXPERIMENTS)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--seeds", type=int, nargs="+", help="train with each of these")
    source.add_argument("--export", type=Path, help="a SavedModel of the whole team")
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--sample", action="store_true", help="sample actions, also where the experiment is greedy")
    arguments = parser.parse_args()
    experiment = EXPERIMENTS[arguments.config]
    experiment = experiment._replace(sampled=experiment.sampled or arguments.sample)
    scored = functools.partial(score, experiment, arguments.episodes)
    if arguments.export:
        scored(arguments.export)
        return

    print(f"Roofline: {harness.roofline() / 1e9:.0f} GFLOP/s")
    scores, times = [], []
    for seed in arguments.seeds:
        run = harness.train(arguments.config, "--seed", seed, environment={"TF_MARL_CACHE": "off"})
        times.append(run.seconds)
        print(f"Seed {seed}: {run.rows[-1]['env_steps']:,} steps in {times[-1]:.0f} s")
        scores.append(scored(run.root / "policy"))
    print(f"Mean: {statistics.mean(scores):.3f}, and the slowest seed took {max(times):.0f} s")


if __name__ == "__main__":
    main()
