import gymnasium
import numpy as np
import pytest
import tree

from tf_marl import UsageError, environments, policies
from tf_marl.drivers import Driver
from tf_marl.replay import ReplayBuffer


class Snow(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, shape=(8, 8)):
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def look(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        return self.look(), self.np_random.random(), self.np_random.random() < 0.2, False, {}


def stacked(padding="reset", shape=(8, 8)):
    return gymnasium.wrappers.FrameStackObservation(Snow(shape), 4, padding_type=padding)


def on_channels():
    space = gymnasium.spaces.Box(0, 255, (8, 8, 12), np.uint8)
    return gymnasium.wrappers.TransformObservation(stacked(shape=(8, 8, 3)), lambda x: np.concatenate(x, -1), space)


def filled(make, **options):
    with environments.load(make, 2, **options) as env:
        policy = policies.RandomPolicy(env.time_step_spec(), env.action_spec())
        buffer = ReplayBuffer(policy.trajectory_spec, 2, 40, window=3, sample_size=200)
        driver = Driver(env, policy, 8, observers=[buffer.add])
        rollouts = [driver.run() for _ in range(4)]
    return buffer, rollouts


def images(frames):
    return frames.observation["groups"]["agent"]["observation"].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("make", [stacked, lambda: stacked("zero", (8, 8, 3)), on_channels])
def test_a_stack_is_stored_as_one_frame_and_sampled_whole(make):
    buffer, rollouts = filled(make)
    played = {x.tobytes() for rollout in rollouts for row in images(rollout) for x in row}
    sampled = {x.tobytes() for row in images(buffer.sample()) for x in row}
    assert sampled <= played
    assert len(sampled) > 25
    largest = max(tree.flatten(buffer.variables), key=lambda x: x.shape.num_elements())
    assert largest.numpy().nbytes == 40 * images(rollouts[0])[0, 0].nbytes // 4


def test_channels_that_are_no_stack_are_kept():
    with environments.load(lambda: Snow((4, 8, 8))) as env:
        assert env.team.groups["agent"].observation.stack is None


@pytest.mark.slow
def test_a_stack_that_stops_sliding_is_refused_and_can_be_stored_whole():
    class Flickering(gymnasium.Wrapper):
        made = 0

        def __init__(self):
            super().__init__(stacked())
            self.is_first, Flickering.made = Flickering.made == 0, Flickering.made + 1

        def step(self, action):
            image, *rest = self.env.step(action)
            return image if self.is_first else 255 - image, *rest

    with pytest.raises(UsageError, match=r"set `Adapter\.find_stacks = False`"):
        filled(Flickering)
    buffer, _ = filled(stacked, find_stacks=False)
    assert buffer.data_spec.observation["groups"]["agent"]["observation"].stack is None
