"""A user's own `PythonEnvironment` gives true frames, and gets true verdicts."""

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.environments.test_faults import driver
from tf_marl import UsageError
from tf_marl.environments import PythonEnvironment, check
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team
from tf_marl.trajectories import StepType, TimeStep


class Plain(PythonEnvironment):
    level = 0

    def __init__(self, batch_size=2):
        zones = Group(("zone_0", "zone_1"), tf.TensorSpec([1]), BoundedTensorSpec([1], tf.float32, 0, 1))
        super().__init__(Team({"zone": zones}), batch_size)

    def reset(self, seed):
        self.random, self.time = np.random.default_rng(seed), 0
        return self.frame(StepType.FIRST)

    def step(self, action):
        self.time = (self.time + 1) % 6
        return self.frame({0: StepType.FIRST, 5: StepType.LAST}.get(self.time, StepType.MID))

    def frame(self, kind):
        n, seen = self.batch_size, self.random.random([self.batch_size, 2, 1], np.float32)
        discount = np.full(n, kind != StepType.LAST, np.float32)
        return TimeStep(np.full(n, kind, np.int32), {"zone": np.zeros([n, 2], np.float32)}, discount, self.layout(seen))

    def layout(self, seen):
        on = np.ones(seen.shape[:2], bool)
        return {"groups": {"zone": {"observation": seen, "alive": on, "terminated": ~on}}}


class Helper(Plain):
    def layout(self, seen):
        return self.team.observation({"zone": seen})


class Reuses(Plain):
    def layout(self, seen):
        self.buffer = getattr(self, "buffer", seen)
        self.buffer[:] = seen
        return super().layout(self.buffer)


class Doubles(Plain):
    offset = 0.0

    def layout(self, seen):
        return super().layout(seen.astype(float) + self.offset)


class Stamped(Doubles):
    offset = 1.7e9


class Restarts(Plain):
    def step(self, action):
        self.time = self.time % 5 + 1
        return self.frame(StepType.LAST if self.time == 5 else StepType.MID)


class NeverLast(Plain):
    def frame(self, kind):
        return super().frame(StepType.MID if kind == StepType.LAST else kind)


class Flat(Plain):
    def layout(self, seen):
        return super().layout(seen[..., 0])


@pytest.mark.parametrize("kind", [Helper, Reuses, Doubles])
def test_tensors_reused_arrays_and_float64_give_the_same_frames_and_no_fault(kind, eager):
    tree.map_structure(np.testing.assert_array_equal, driver(kind(), 8).run(), driver(Plain(), 8).run())
    assert check(kind).faults == ()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Restarts, "FIRST must follow LAST"),
        (NeverLast, "FIRST must follow LAST"),
        (Flat, "observation.groups.zone.observation must have shape"),
        (Stamped, "Subtract an offset"),
    ],
)
def test_a_broken_interface_stops_collection_and_is_a_fault(kind, message, eager):
    with pytest.raises(UsageError, match=message):
        driver(kind(), 12).run()
    (fault,) = check(kind).faults
    assert message in fault
