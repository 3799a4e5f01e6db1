"""A run's last line, `evaluate`, and a bare loop over the SavedModel and over the LiteRT file all give one score."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tests.marks import long, slow
from tf_marl import serving, training
from tf_marl.cli import main

EPISODES, LENGTH = 200, 3
TINY = """
train.mode = 'eager'
train.steps = 96
train.num_envs = 16
train.rollout_steps = 4
train.initial_steps = 16
train.updates_per_step = 0.03
PeriodicEvaluation.share = 12
Mlp.hidden = (8,)
Memory.size = 4
Memory.chunk_length = 2
Memory.burn_in = 1
ReplayBuffer.capacity = 320
ReplayBuffer.sample_size = 8
Happo.epochs = 1
VCritic.epochs = 1
Adam.learning_rate = 0.03
Psro.episodes = 16
"""


class Echo(ParallelEnv):
    """Each agent sees its last action and a number that the seed does not change, so that all episodes start alike."""

    metadata = {"name": "echo"}  # noqa: RUF012

    def __init__(self, players=2, continuous=False, opposed=False, offset=0.0):
        self.possible_agents = [f"player_{index}" for index in range(players)]
        self.continuous, self.opposed, self.offset = continuous, opposed, offset

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (3,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(4)

    def shown(self, last):
        rows = [[x, np.sin(3 * self.time + index), self.offset] for index, x in enumerate(last)]
        return dict(zip(self.possible_agents, np.float32(rows), strict=True))

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.shown([0.0] * len(self.agents)), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        last = [float(np.sum(actions[agent])) for agent in self.agents]
        points = np.array([np.cos(2.3 * x + self.time + index + self.offset) for index, x in enumerate(last)])
        rewards = dict(zip(self.agents, points - points[::-1] if self.opposed else 2 + points, strict=True))
        ends = dict.fromkeys(rewards, self.time == LENGTH)
        self.agents = [] if self.time == LENGTH else self.agents
        return self.shown(last), rewards, ends, dict.fromkeys(rewards, False), {agent: {} for agent in rewards}


def team():
    return Echo()


def continuous_team():
    return Echo(continuous=True)


def one():
    return Echo(1)


def continuous_one():
    return Echo(1, continuous=True)


def tasks():
    return {"near": Echo, "far": lambda: Echo(offset=1.0)}


def duel():
    return Echo(opposed=True)


def saved_model(path):
    act = tf.saved_model.load(str(path)).signatures["serving_default"]
    shapes = {name: spec.shape[1:] for name, spec in act.structured_input_signature[1].items()}
    return (lambda inputs: {name: x.numpy() for name, x in act(**inputs).items()}), shapes


def litert(path):
    from ai_edge_litert.interpreter import Interpreter

    act = Interpreter(str(path)).get_signature_runner()
    return (lambda inputs: act(**inputs)), {name: x["shape"][1:] for name, x in act.get_input_details().items()}


def bare_loop(runtime, make_env, task, random_agent):
    """Returns each episode's returns, `[episodes, agents]`, with nothing of this library in the loop."""
    (act, shapes), generator, envs = runtime, np.random.default_rng(0), [make_env() for _ in range(EPISODES)]
    agents, seen = envs[0].possible_agents, [env.reset()[0] for env in envs]
    inputs = {name: np.zeros([EPISODES, *shape], np.float32) for name, shape in shapes.items()}
    inputs |= {name: np.ones(EPISODES, bool) for name in shapes if name.endswith("__alive")}
    inputs |= {name: np.full(EPISODES, task, np.int32) for name in shapes if name == "task_id"}
    returns = np.zeros([EPISODES, len(agents)])
    for _ in range(LENGTH):
        observations = {f"{agent}__observation": np.stack([own[agent] for own in seen]) for agent in agents}
        inputs |= {name: x for name, x in observations.items() if name in shapes}
        outputs = act(inputs)
        inputs |= {name: x for name, x in outputs.items() if name.endswith("__state")}
        outputs[f"{random_agent}__action"] = generator.integers(4, size=EPISODES)
        steps = [env.step({x: outputs[f"{x}__action"][row] for x in agents}) for row, env in enumerate(envs)]
        seen = [step[0] for step in steps]
        returns += [[step[1][agent] for agent in agents] for step in steps]
    return returns


def bare_scores(runtime, make_env, metric):
    """Returns each episode's score, averaged over the tasks or the sides."""
    if metric == "return_team_sum":
        each = list(made.values()) if isinstance(made := make_env(), dict) else [make_env]
        return np.mean([bare_loop(runtime, make, task, None).sum(1) for task, make in enumerate(each)], axis=0)
    first = bare_loop(runtime, make_env, 0, "player_1")[:, 0]
    if metric == "return_own_sum":
        return first
    return np.mean([first > 0, bare_loop(runtime, make_env, 0, "player_0")[:, 1] > 0], axis=0)


def evaluated(root, capsys, metric):
    def mean(name, *words):
        capsys.readouterr()
        assert not main(["evaluate", str(root), "--episodes", str(EPISODES), "--json", "--no_baselines", *words])
        return json.loads(capsys.readouterr().out)[name]["mean"]

    if metric != "wins_against_random":
        return mean(metric)
    return np.mean([mean("wins", "--fixed", f"player_{index}=random") for index in range(2)])


CASES = [
    slow("happo recurrent", team, ""),
    slow("hasac", continuous_team, ""),
    slow("qmix multi_head", tasks, ""),
    slow("psro", duel, "Psro.every_steps = 60"),
    slow("mappo", duel, "train.fixed = {'player_1': 'random'}"),
    *(long(name, team, "") for name in ("haa2c", "hatrpo", "ippo", "mat", "coma", "vdn", "iql", "pqn", "had3qn")),
    *(long(name, continuous_team, "") for name in ("hatd3", "haddpg", "matd3", "maddpg")),
    *(long(name, one, "") for name in ("ppo", "dqn")),
    *(long(name, continuous_one, "") for name in ("td3", "sac")),
    *(long(f"mappo {name}", team, "") for name in ("attention", "communicate")),
    *(long(f"mappo {name}", tasks, "") for name in ("film", "soft_modularization", "care")),
    long("bc", team, ""),
    long("mappo", duel, ""),
    long("mappo self_play", duel, "SelfPlay.every_steps = 40"),
    long("mappo", duel, "player_1/train.agent = @Pqn"),
]


@pytest.mark.parametrize(("configs", "make_env", "bindings"), CASES)
def test_the_last_line_evaluate_and_bare_loops_agree(configs, make_env, bindings, tmp_path, caplog, capsys):
    root, env = tmp_path / "run", f"{__name__}:{make_env.__name__}"
    if configs == "bc":
        training.record("random", env, tmp_path / "log.npz", 20)
        bindings = f"train.data = {str(tmp_path / 'log.npz')!r}"
    caplog.set_level("INFO", "tf_marl")
    with training.configured(*configs.split(), bindings=[TINY, bindings]):
        training.train(root, env=env)
    name, said = re.search(r"and scores (\w+) (\S+) ", caplog.messages[-1]).groups()
    metric, record = "return_team_sum" if name == "return" else name, serving.provenance(root / "policy")
    assert not main(["export", str(root), str(tmp_path / "policy.tflite")])

    runtimes = saved_model(root / "policy"), litert(tmp_path / "policy.tflite")
    plain, on_device = (bare_scores(runtime, make_env, metric) for runtime in runtimes)
    # A greedy team plays one and the same episode, so then the four must agree to the digits that are printed.
    noise = 4 * plain.std() * np.sqrt(1 / EPISODES + 1 / record["scoring"]["episodes"])
    scores = float(said), evaluated(root, capsys, metric), on_device.mean()
    assert scores == pytest.approx([plain.mean()] * 3, abs=noise + 0.006)
    if "self_play" in configs or "psro" in configs:
        assert record["act"] == "sample"
