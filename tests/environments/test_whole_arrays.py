"""Vector environments that are stepped by whole arrays, such as EnvPool's."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from tests.environments.playing import constant_action, field, play
from tf_marl import UsageError
from tf_marl.environments import check, load
from tf_marl.environments.batching import block


class Poles(CartPoleVectorEnv):
    """It reuses one `info`, with a number in every step, and others in some steps or for some copies."""

    def __init__(self):
        super().__init__(num_envs=4, max_episode_steps=10)
        self.info = {}

    def step(self, action):
        *outcome, _ = super().step(action)
        self.info.clear()
        self.info |= {"angle": self.state[2], "rare": np.where(self.steps != 4, 1.0, np.nan) * self.state[3]}
        if self.steps[0] in (1, 2):
            self.info["early"] = self.state[0]
        self.info["nested"] = {"some": self.state[1], "_some": self.steps < 8}
        return *outcome, self.info


def everything(env):
    results = [env.reset(3)]
    for step in range(60):
        action = env.ask(lambda _, seen: int(seen[2] > 0)) if step % 7 == 6 else constant_action(env, 1)
        results += [env.step(action), dict(env.info())]
    return [*results, env.numbers_so_far()]


def test_whole_arrays_give_what_single_rows_give(monkeypatch):
    skips, skip_to = [], block.RowWriter.skip_to
    monkeypatch.setattr(block.RowWriter, "skip_to", lambda *arguments: skips.append(skip_to(*arguments)))
    together = everything(load(Poles, 8))
    assert len(skips) >= 20 and {"angle", "early", "nested/some"} <= {
        key for x in together if type(x) is dict for key in x
    }
    monkeypatch.setattr(block, "suits", lambda *_: False)
    np.testing.assert_equal(together, everything(load(Poles, 8)))


@pytest.mark.long
@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.vector.VectorWrapper])
def test_a_pool_follows_the_seed(wrap):
    envpool = pytest.importorskip("envpool")

    def make():
        return wrap(envpool.make_gymnasium("CartPole-v1", num_envs=2))

    with load(make, 4) as env:
        first, again, other = (field(play(env, 30, seed), group="agent") for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert len(np.unique(np.concatenate([first, other])[:, 0], axis=0)) == 8
    assert not check(make).faults


@pytest.mark.long
def test_an_asynchronous_pool_is_refused():
    envpool = pytest.importorskip("envpool")
    with pytest.raises(UsageError, match="all its copies together"):
        load(lambda: envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2), 4)


@pytest.mark.long
@pytest.mark.parametrize(("given", "is_named"), [({}, False), ({"seed": 7}, True), ({"seed": [1, 2]}, True)])
def test_a_seed_that_was_given_to_a_pool_is_named(given, is_named):
    envpool = pytest.importorskip("envpool")
    report = check(lambda: envpool.make_gymnasium("CartPole-v1", num_envs=2, **given))
    assert ("pool's own seed" in str(report)) == is_named
