"""What checkpoints hold of buffers, groups and users' files, and the sizes that are refused."""

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.agents.algorithms import assert_same, build, values
from tests.agents.by_hand import choice, crew
from tf_marl import UsageError, drivers, environments, policies, specs, training, trajectories
from tf_marl._runtime import memory
from tf_marl.networks import Memory
from tf_marl.replay import ReplayBuffer, _rings
from tf_marl.teams import Group, Team

STEP = trajectories.time_step_spec(tf.TensorSpec([1000], tf.uint8))
SPEC = trajectories.from_transition(STEP, trajectories.PolicyStep(choice(3)), STEP)


def filled(rollouts, capacity=2000):
    buffer = ReplayBuffer(SPEC, 2, capacity, sample_size=64)
    for seed in range(rollouts):
        frames = specs.sample(SPEC, seed, [2, 8])
        buffer.add(frames._replace(step_type=tf.ones([2, 8], tf.int32), next_step_type=tf.ones([2, 8], tf.int32)))
    return buffer


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.slow
@pytest.mark.parametrize(("rollouts", "capacity"), [(0, 2000), (3, 2000), (5, 40)], ids=["empty", "partly", "wrapped"])
@pytest.mark.parametrize("plain", [False, True], ids=["Checkpoints", "plain"])
def test_a_checkpoint_holds_the_written_frames_only(rollouts, capacity, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(_rings, "_PIECE_BYTES", 13_000)
    saved, restored = filled(rollouts, capacity), filled(0, capacity)
    if plain:
        tf.train.Checkpoint(replay=restored).read(
            tf.train.Checkpoint(replay=saved).write(str(tmp_path / "x"))
        ).assert_consumed()
    else:
        training.Checkpoints(tmp_path, replay=saved).save(1)
        training.Checkpoints(tmp_path, replay=restored).restore()
        assert max(file.stat().st_size for file in tmp_path.rglob("*.data-*")) < 13_000
    assert size(tmp_path) < 1100 * int(saved.size) + 10_000
    assert_same(restored.variables, values(saved.variables))
    if rollouts:
        tree.map_structure(np.testing.assert_array_equal, restored.sample(), saved.sample())


@pytest.mark.slow
def test_another_capacity_is_refused(tmp_path):
    training.Checkpoints(tmp_path, replay=filled(1)).save(1)
    with pytest.raises(UsageError, match="a `capacity` of 2,000"):
        training.Checkpoints(tmp_path, replay=filled(0, 100)).restore()


@pytest.mark.parametrize("memory", [None, Memory(size=2, chunk_length=2, burn_in=0)], ids=["plain", "recurrent"])
def test_a_random_policys_rollouts_fill_a_q_learners_buffer(memory, eager):
    env = environments.Spread(2, agents=2)
    agent = build("qmix", env, memory=memory)
    buffer = ReplayBuffer(agent.collect_data_spec, 2, 100, window=agent.train_sequence_length, sample_size=4)
    buffer.add(drivers.Driver(env, policies.RandomPolicy(env.time_step_spec(), env.action_spec()), 8).run())
    assert np.isfinite(agent.train(buffer.sample()).loss)


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "3000000", "memory.current": "2500000", "memory.stat": "anon 1\ninactive_file 500000\n"},
        {
            "memory/memory.limit_in_bytes": "3000000",
            "memory/memory.usage_in_bytes": "2000000",
            "memory/memory.stat": "",
        },
    ],
)
def test_a_containers_memory_limit_counts(files, tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    assert memory.available_memory() == 1_000_000
    with pytest.raises(UsageError, match="A `capacity` of 2,000 frames"):
        filled(0)
    with pytest.raises(UsageError, match="A `sample_size` of 900 windows"):
        ReplayBuffer(SPEC, 2, 100, sample_size=900)


@pytest.mark.parametrize("binding", ["ReplayBuffer.sample_size = 1_000_000_000", "train.num_envs = 1e6"])
def test_a_size_past_the_limit_is_refused_by_name(binding, run, tmp_path):
    with pytest.raises(UsageError, match=f"`{binding.split()[0].split('.')[1]}` must be"):
        run(tmp_path / "run", "train.replay = @ReplayBuffer", "ReplayBuffer.capacity = 99", binding)


def test_groups_of_one_shape_are_restored_by_name_in_any_order(tmp_path):
    def agent_for(names, seed):
        (shape,) = crew().groups.values()
        team = Team({name: Group((name,), shape.observation, shape.action) for name in names})
        return build("ippo", team, seed=seed)

    saved, restored = agent_for(["red", "blue"], 0), agent_for(["blue", "red"], 1)
    training.Checkpoints(tmp_path, agent=saved).save(1)
    training.Checkpoints(tmp_path, agent=restored).restore()
    for name in "red", "blue":
        assert_same(restored.actors.networks[name].variables, values(saved.actors.networks[name].variables))


def test_a_users_file_outlives_the_checkpoint_that_it_lay_in(tmp_path):
    checkpoints = training.Checkpoints(tmp_path, keep=1, value=tf.Variable(1.0))
    checkpoints.save(1)
    (tmp_path / "000000000001" / "NOTES.md").write_text("The good one")
    checkpoints.save(2)
    assert checkpoints.steps == [2] and [x.read_text() for x in tmp_path.rglob("NOTES.md")] == ["The good one"]
