"""Teams and policies to export, and what the live ones do, under names that are worked out independently."""

import re

import numpy as np
import pytest
import tensorflow as tf
import tree

from tf_marl import compilation, specs
from tf_marl.networks import Architecture, ImageEncoder, Mlp
from tf_marl.policies import ActorPolicy, GreedyPolicy
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

SUFFIXES = [pytest.param("", id="saved_model"), ".tflite", pytest.param(".onnx", marks=pytest.mark.slow)]


def runner(path):
    """`serving_default` in the export's own runtime, from arrays to arrays, under the SavedModel's names."""
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(str(path)).get_signature_runner()
    if path.suffix == ".onnx":
        from onnxruntime import InferenceSession

        session = InferenceSession(path)
        names = [x.name for x in session.get_outputs()]
        assert not any(name.endswith("__state") for name in names)
        names = [name.replace("__next_state", "__state") for name in names]
        return lambda **given: dict(zip(names, session.run(None, given), strict=True))
    model = tf.saved_model.load(str(path))
    return lambda **given: {name: x.numpy() for name, x in model.signatures["serving_default"](**given).items()}


def discrete(count, start=0, shape=()):
    return BoundedTensorSpec(shape, tf.int32, start, start + count - 1)


def simple_team(*agents, **options):
    return Team({"crew": Group(agents or ("a", "b"), tf.TensorSpec([3]), discrete(4))}, **options)


MIXED = Team(
    {
        "scouts": Group(
            ("Scout-1", "scout 2"),
            {"vector": tf.TensorSpec([3]), "camera": tf.TensorSpec([6, 6, 3], tf.uint8), "mode": discrete(4, start=1)},
            discrete(5, start=-1),
            masked=True,
        ),
        "arms": Group(
            ("arm",),
            (tf.TensorSpec([2]), {"joint.angle": tf.TensorSpec([1])}),
            {
                "grip": BoundedTensorSpec([2], tf.int32, 0, [1, 2]),
                "push": BoundedTensorSpec([2], tf.float32, -0.2, 0.2),
            },
        ),
    },
    state=tf.TensorSpec([4]),
    tasks=("lift", "drop", "turn"),
    reports_success=True,
)


def actor(team, head=None, **architecture):
    """A policy whose weights and normalisers are far from their initial values."""
    settings = {"model": Mlp([8]), "image_encoder": ImageEncoder(2, 4), **architecture}
    policy = ActorPolicy(team.time_step_spec(), team.action_spec(), Architecture(**settings), head)
    random = np.random.default_rng(0)
    for variable in policy.networks.variables:
        variable.assign_add(random.uniform(-0.5, 0.5, variable.shape).astype(np.float32))
    return policy


def time_step(team, batch, seed=0):
    step = specs.sample(team.time_step_spec(), seed, [batch])
    for fields in step.observation["groups"].values():
        fields["alive"] = tf.ones_like(fields["alive"])
        if "action_mask" in fields:
            fields["action_mask"] |= ~tf.reduce_any(fields["action_mask"], -1, keepdims=True)
    return step._replace(step_type=tf.ones([batch], tf.int32))


def named(team, field, by_group):
    return {
        "__".join(re.sub(r"\W", "_", str(part), flags=re.ASCII) for part in (agent, field, *path)): leaf.numpy()[:, at]
        for name, nest in by_group.items()
        for at, agent in enumerate(team.groups[name].agents)
        for path, leaf in tree.flatten_with_path(nest)
    }


def inputs(team, step):
    result = {"task_id": step.observation["task_id"].numpy()} if team.tasks else {}
    for field in "observation", "action_mask":
        result |= named(team, field, {k: x[field] for k, x in step.observation["groups"].items() if field in x})
    return result


def live(policy, batch, steps=1, seed=None):
    """The inputs and outputs of each step of an episode: greedy, or sampled from `seed`."""
    team = Team.from_specs(policy.time_step_spec, policy.action_spec)
    state, episode = policy.get_initial_state(batch), []
    acting = GreedyPolicy(policy) if seed is None else policy
    for index in range(steps):
        step = time_step(team, batch, index)
        with compilation.mode("eager"):
            action, state, _ = acting.action(step, state, seed)
        given = inputs(team, step) | ({} if seed is None else {"seed": np.array(seed, np.int32)})
        episode.append((given, named(team, "action", action) | named(team, "state", state or {})))
    return episode
