import collections
import json

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.serving.cases import MIXED, actor, discrete, simple_team, time_step
from tf_marl import UsageError, compilation
from tf_marl.drivers import Driver
from tf_marl.environments import SpeakerListener
from tf_marl.networks import Memory
from tf_marl.policies import GreedyPolicy
from tf_marl.serving import export, load
from tf_marl.serving.team_json import read_team, team_to_json
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

Pose = collections.namedtuple("Pose", "place angle")


@pytest.mark.slow
def test_a_loaded_policy_acts_like_the_live_one_in_a_compiled_driver(tmp_path):
    env = SpeakerListener(batch_size=3)
    policy = GreedyPolicy(actor(env.team, memory=Memory(size=4)))
    export(policy, tmp_path / "run [1] é")
    got = Driver(env, load(tmp_path / "run [1] é"), steps=30).run()
    with compilation.mode("graph"):
        wanted = Driver(env, policy, steps=30).run()
    tree.map_structure(np.testing.assert_array_equal, got.action, wanted.action)


@pytest.mark.slow
def test_a_loaded_policy_samples_forgets_absent_agents_and_exports_again(tmp_path):
    team = simple_team("1st", "Second", tasks=("x", "y"))
    policy = actor(team, memory=Memory("lstm", 2))
    export(policy, tmp_path)
    export(load(tmp_path), tmp_path)
    step, state = time_step(team, 9), {"crew": tf.ones([9, 2, 4])}
    step.observation["groups"]["crew"]["alive"] = tf.constant([[True, False]] * 9)
    with compilation.mode("eager"):
        got, wanted = (each.action(step, state, seed=5) for each in (load(tmp_path).wrapped_policy, policy))
    np.testing.assert_array_equal(got.action["crew"][:, 0], wanted.action["crew"][:, 0])
    np.testing.assert_allclose(got.state["crew"], wanted.state["crew"], atol=1e-6)


def test_a_team_survives_strict_json(tmp_path):
    bounded = BoundedTensorSpec([2], tf.float32, [-np.inf, 0.1], np.inf)
    flags, large = BoundedTensorSpec([], tf.bool, False, True), BoundedTensorSpec([], tf.int64, 0, 2**63 - 1)
    odd = Group(("é\n",), {3: Pose(bounded, [flags]), 1: (large,)}, discrete(2))
    for team in MIXED, Team({"z": odd, "a": simple_team().groups["crew"]}):
        (tmp_path / "team.json").write_text(team_to_json(team))
        json.loads(team_to_json(team), parse_constant=pytest.fail)
        restored = read_team(tmp_path / "team.json")
        assert (restored, restored.agents) == (team, team.agents)
    assert type(restored.groups["z"].observation[3]).__name__ == "Pose"


def test_what_cannot_be_loaded_is_named(tmp_path):
    export(actor(simple_team()), tmp_path / "policy")
    with pytest.raises(UsageError, match=r"not a SavedModel that tf_marl exported.*Did you mean .*policy"):
        load(tmp_path)
    for name, content, message in (
        ("saved_model.pb", "torn", "is damaged"),
        ("assets.extra/team.json", '{"format_version": 2}', "format version 2"),
        ("assets.extra/team.json", "{", "Cannot read the team"),
    ):
        (tmp_path / "policy" / name).write_text(content)
        with pytest.raises(UsageError, match=message):
            load(tmp_path / "policy")
