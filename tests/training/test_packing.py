import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree

from tf_marl import agents, environments, serving, training
from tf_marl.drivers import Driver
from tf_marl.seats.assignment import SeatAssignment


class Unlike:
    """Agent i sees 1 + i numbers, around 100 i, and has 2 + i choices. Its last pays if its first number is high."""

    possible_agents = tuple("abcdefg")

    def observation_space(self, agent):
        return gym.spaces.Box(-1e3, 1e3, (1 + self.possible_agents.index(agent),))

    def action_space(self, agent):
        return gym.spaces.Box(-1, 1, (1,)) if agent == "g" else gym.spaces.Discrete(2 + "abcdef".index(agent))

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.signs = {x: self.rng.choice([-1, 1], 1 + i) for i, x in enumerate(self.agents)}
        return self.look(), {}

    def look(self):
        return {x: (100 * i + self.signs[x]).astype("f") for i, x in enumerate(self.possible_agents)}

    def step(self, actions):
        assert all(self.action_space(x).contains(action) for x, action in actions.items())
        rewards = {x: float(actions[x] == (1 + i) * (self.signs[x][0] > 0)) for i, x in enumerate("abcdef")}
        self.agents = []
        return self.look(), rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}

    def close(self):
        pass


@pytest.mark.long
def test_packed_agents_learn_with_their_own_scales_and_export_with_their_own_spaces(tmp_path):
    settings = "Objective.teams = 'groups'\nMlp.hidden = (16,)\nAdam.learning_rate = 0.01\nVCritic.view = 'local'"
    with training.configured("mappo", bindings=[settings]):
        trained = training.train(tmp_path, env=Unlike, steps=8000)
    inner = trained.learners["team"]
    assert [group.size for group in inner.actors.team.groups.values()] == [6, 1]
    assert inner.teams.count == 7
    serving.export(training.load_policy(tmp_path), tmp_path / "c", agent="c")
    for folder in "policy", "c":
        signatures = tf.saved_model.load(str(tmp_path / folder)).signatures
        inputs = {
            name: tf.zeros([2, x.shape[1]])
            for name, x in signatures["sample"].structured_input_signature[1].items()
            if name != "seed"
        }
        inputs["c__observation"] = 200 + tf.constant([[1.0, 1, -1], [-1, 1, 1]])
        assert signatures["serving_default"](**inputs)["c__action"].numpy().tolist() == [3, 0]
        probabilities = signatures["distribution"](**inputs)["c__probabilities"]
        assert probabilities.shape == [2, 4]
        np.testing.assert_allclose(tf.reduce_sum(probabilities, 1), 1, rtol=1e-5)


@pytest.mark.slow
def test_a_packed_memory_is_exported_for_each_agent(tmp_path, eager):
    with (
        training.configured("recurrent", bindings=["Mlp.hidden = (4,)\nMemory.size = 3"]),
        environments.load(Unlike, 2) as env,
    ):
        agent = SeatAssignment(agents.Happo, pack_groups=True).build(env.team)
        step = env.reset(0)._replace(step_type=np.ones(2, np.int32))
    serving.export(agent.policy, tmp_path / "policy")
    actions = []
    for policy in agent.policy, serving.load(tmp_path / "policy"):
        actions.append(policy.action(step, policy.action(step, policy.get_initial_state(2)).state).action)
    tree.map_structure(lambda *both: np.testing.assert_allclose(*both, atol=1e-6), *actions)


@pytest.mark.parametrize("why", ["a user's agent", "the setting"])
def test_groups_stay_as_they_are_for(why, eager):
    own = type("Own", (agents.Bc,), {"__module__": __name__})
    casting = (
        SeatAssignment(own, pack_groups=True)
        if why == "a user's agent"
        else SeatAssignment(agents.Bc, pack_groups=False)
    )
    with training.configured(bindings=["Mlp.hidden = ()"]), environments.load(Unlike) as env:
        agent = casting.build(env.team)
        assert Driver(env, agent.collect_policy, 1).run().action.keys() == agent.actors.team.groups.keys()
