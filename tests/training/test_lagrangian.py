"""Rewards are charged for costs, and the multiplier finds its value whatever the units."""

import numpy as np
import pytest
import tensorflow as tf

from tf_marl.training._limits.lagrangian import Controller, Lagrangian, Moments
from tf_marl.training._multipliers import Multipliers
from tf_marl.trajectories import StepType, Trajectory

FIRST, MID, LAST = StepType.FIRST, StepType.MID, StepType.LAST


def test_the_agents_in_the_episode_share_each_steps_charge_and_a_reset_has_none():
    """Two costs, with multipliers of 2 and 10. The steps cost (1, 0), (3, 1) and, in the next episode, (2, 0)."""
    alive = {"pair": [[1, 1], [1, 0], [1, 0], [1, 1], [1, 1]], "solo": [[1]] * 5}
    groups = {name: {"alive": tf.cast([flags], tf.bool)} for name, flags in alive.items()}
    sums = tf.constant([[[0, 0], [1, 0], [4, 1], [0, 0], [2, 0]]], tf.float32)
    reward = {"pair": tf.zeros([1, 5, 2]), "solo": tf.fill([1, 5, 1], 10.0)}
    types = tf.constant([[FIRST, MID, LAST, FIRST, MID]])
    multipliers = Multipliers(["heat", "noise"])
    multipliers.values.assign([2, 10])
    charged = multipliers.charged(Trajectory(types, {"groups": groups, "costs": sums}, (), (), (), reward, ()))
    np.testing.assert_allclose(charged.reward["solo"][0, :, 0], [10 - 2 / 3, 10 - 8, 10, 10 - 4 / 3, 10], 1e-6)
    np.testing.assert_allclose(charged.reward["pair"][0, :, 1], [-2 / 3, 0, 0, -4 / 3, 0], 1e-6)
    assert "costs" not in charged.observation


def settled(limit, reward_unit=1.0, cost_unit=1.0, offset=0.0, lag=1.0, checks=80):
    """Returns the last multipliers and costs of a learner that takes the jobs that are worth more than their charge.

    An episode has ten jobs, worth up to 1 each. One that is taken costs 1. The limit is a number of jobs.
    """
    rng, rewards, steps = np.random.default_rng(0), Moments(), Moments()
    limit, threshold, multiplier, history = (limit + 10 * offset) * cost_unit, 0.0, 0.0, []
    controller = Controller(limit, limit)
    for _ in range(checks):
        threshold += (multiplier * cost_unit / reward_unit - threshold) / lag
        values = rng.random([1, 50, 10])
        explored = (values > threshold) ^ (rng.random(values.shape) < 0.1)
        rewards.add(values * explored * reward_unit)
        steps.add((explored + offset) * cost_unit)
        costs = ((values > threshold) + offset).sum(-1) * cost_unit
        multiplier = controller.update(costs, 10, 1000, steps, rewards, Lagrangian())
        history.append((multiplier * cost_unit / reward_unit, 10 * max(1 - threshold, 0)))
    return np.array(history[-20:]).T


@pytest.mark.parametrize(
    "options",
    [{}, {"reward_unit": 1e6, "cost_unit": 1e-4}, {"reward_unit": 1e-5, "cost_unit": 1e5}, {"offset": 273}, {"lag": 8}],
)
def test_the_cost_settles_just_below_its_limit_in_any_units(options):
    multipliers, costs = settled(3, **options)
    assert multipliers.mean() == pytest.approx(0.71, abs=0.015) and 2.8 < costs.mean() < 3 and costs.std() < 0.12


def test_a_limit_of_0_is_kept_without_an_endless_rise_of_the_multiplier():
    """The multiplier sinks until a cost shows again. The run serves weights from a check that had none."""
    multipliers, costs = settled(0, checks=200)
    assert np.mean(costs == 0) >= 0.8 and costs.max() < 0.1 and 1 <= multipliers.max() < 5


def test_a_limit_that_does_not_bind_charges_nothing():
    assert not settled(12)[0].any()


def test_a_limit_that_cannot_be_kept_leaves_the_multiplier_finite():
    assert 10 < settled(-1, checks=200)[0].max() < 100
