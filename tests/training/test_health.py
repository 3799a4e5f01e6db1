import numpy as np
import pytest

from tf_marl.training._health import critic_explains_nothing, entropy_has_collapsed

FALLING, NOISE = np.geomspace(0.99, 0.01, 100), np.random.default_rng(0).normal(size=[4, 100])
FLAT, RISING = np.full(100, -500.0), np.minimum(np.linspace(20, 2000, 100), 500)


def ever(sign, returns, **columns):
    table = {"return_team_sum": returns, **columns}
    rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
    return any(sign(rows[:count]) for count in range(1, len(rows) + 1))


@pytest.mark.parametrize(
    ("returns", "entropy", "collapsed"),
    [
        (FLAT, FALLING, True),
        (0 * FLAT, FALLING, True),
        (-RISING, FALLING, True),
        (RISING, FALLING, False),
        (RISING + 30 * NOISE[0], FALLING, False),
        (FLAT, np.full(100, 0.9), False),
        (FLAT, np.full(100, 0.01), False),  # It began as a trained policy.
    ],
)
def test_entropy_has_collapsed_only_if_it_fell_and_the_return_did_not_rise(returns, entropy, collapsed):
    assert ever(entropy_has_collapsed, returns, actor_entropy_share=entropy) == collapsed


@pytest.mark.parametrize(
    ("returns", "explained", "idle"),
    [(FLAT + NOISE[0], 0.01 * NOISE[1], True), (RISING, 0.01 * NOISE[1], False), (FLAT, 1 - FALLING, False)],
)
def test_a_critic_explains_nothing_only_if_the_task_is_unsolved(returns, explained, idle):
    assert ever(critic_explains_nothing, returns, critic_explained_variance=explained) == idle


@pytest.mark.slow
def test_updates_that_change_no_weight_are_named(run, tmp_path, warnings):
    run(tmp_path, "Averager.rate = 0.0")
    assert ["10 updates left every weight of the policy as it was" in warning for warning in warnings()] == [True]
