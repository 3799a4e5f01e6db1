import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

from tests.serving.cases import simple_team
from tf_marl import UsageError
from tf_marl.evaluation import Evaluation

TOTAL = "return_team_sum"


def played(returns, successes=None, tasks=(), **fields):
    """An evaluation in which agent `a` earns `[tasks, episodes]` returns, and agent `b` nothing."""
    own = np.atleast_2d(returns).astype(float)
    team = simple_team(tasks=tasks, reports_success=successes is not None)
    flags = np.zeros(own.shape, bool) if successes is None else np.atleast_2d(successes).astype(bool)
    return Evaluation(team, np.stack([own, 0 * own], -1), np.full(own.shape, 4), flags, **fields)


def test_one_metric_has_the_estimate_that_the_json_gives():
    result = played([[1, 2, 6], [10, 30, 20]], tasks=("x", "y"))
    summary = json.loads(result.to_json())
    assert result.estimate() == tuple(summary[TOTAL].values()) and result.estimate().value == 11.5
    assert result.estimate(f"{TOTAL}/y") == tuple(summary["tasks"]["y"][TOTAL].values())
    with pytest.raises(UsageError, match="Did you mean 'return_team_sum'"):
        result.estimate("return_team")


@pytest.mark.parametrize("successes", [0, 1, 20])
def test_a_rare_outcome_has_the_exact_binomial_interval(successes):
    flags = np.arange(20) < successes
    result, exact = played(flags, flags, info={"crash": 1.0 * flags[None]}), stats.binomtest(successes, 20)
    for metric in "success", "info/crash", TOTAL:
        assert result.estimate(metric)[1:] == pytest.approx(exact.proportion_ci())


def test_pairing_cancels_the_luck_of_the_episodes():
    luck, noise = np.random.default_rng(0).normal(0, [[100], [0.5]], [2, 50])
    ours, theirs = played(luck + noise + 1), played(luck)
    mean, low, high = ours.difference(theirs)[TOTAL]
    assert mean == pytest.approx(1 + noise.mean()) and 0.7 < low < 1 < high < 1.3
    summary = json.loads(dataclasses.replace(ours, against=theirs).to_json())
    assert summary["difference"][TOTAL] == {"mean": mean, "low": low, "high": high}
    assert summary["against"][TOTAL]["mean"] == pytest.approx(luck.mean())
    with pytest.raises(UsageError, match="same episodes"):
        ours.difference(played(luck[:10]))


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([2, 2, 2], "This player is better: return_team_sum is higher by 2.000 (2.000 to 2.000)."),
        ([-2, -2, -2], "This player is worse: return_team_sum is lower by 2.000 (2.000 to 2.000)."),
        ([-1, 1, 3], "Neither is clearly better: return_team_sum differs by 1.000 ("),
        ([0, 0, 0], "Neither is better"),
        ([5], "One episode cannot tell"),
    ],
)
def test_the_table_says_which_player_is_better(gains, verdict):
    luck = np.arange(len(gains))
    assert str(played(luck + gains, against=played(luck))).splitlines()[-1].startswith(verdict)


def test_against_fixed_seats_the_verdict_is_on_the_players_own_return():
    ours, theirs = (played([x, x + 1], fixed=("b",)) for x in (3, 1))
    for result in ours, theirs:
        result.returns[..., 1] = -result.returns[..., 0]
    assert "better: return_own_sum is higher by 2.000" in str(dataclasses.replace(ours, against=theirs))


def test_an_endless_environment_is_judged_by_its_reward_for_each_step():
    result = played([8, 16], endless=True, against=played([4, 12], endless=True))
    assert result.metrics()["reward_per_step"] == json.loads(result.to_json())["reward_per_step"]["mean"] == 3
    assert "reward_per_step is higher by 1.000" in str(result)


@pytest.mark.parametrize("endless", [False, True])
def test_where_only_one_player_never_ends_the_verdict_is_on_the_return(endless):
    result = played([8, 16], endless=endless, against=played([4, 12], endless=not endless))
    assert "better: return_team_sum is higher by 4.000" in str(result)


def test_a_limit_is_on_the_mean_and_the_share_of_episodes_over_it_is_shown():
    careful, bold = (
        played(x, info={"heat": np.array([x], float)}, limits={"heat": 3}) for x in ([0, 1, 3, 6], [9] * 4)
    )
    result = json.loads(careful.to_json())["limits"]["heat"]
    assert [result[key] for key in ("limit", "mean", "share_over", "met")] == [3, 2.5, 0.25, True]
    assert "heat 3.000 2.500 25.0% within it, but not clearly" in " ".join(str(careful).split())
    assert str(dataclasses.replace(bold, against=careful)).splitlines()[-2:] == [
        "This player breaks a limit: heat is 9.00, over the limit of 3.00.",
        "The other keeps every limit.",
    ]


def test_a_player_whose_episodes_were_cut_off_is_not_said_to_keep_a_limit():
    whole = played([0, 1], info={"heat": np.ones([1, 2])}, limits={"heat": 3})
    assert str(dataclasses.replace(whole, unfinished=1, against=whole)).splitlines()[-2:] == [
        "This player may break a limit: heat is not known to be within the limit of 3.00, since 1 of the episodes had "
        "not ended (1.00 so far).",
        "The other keeps every limit.",
    ]
