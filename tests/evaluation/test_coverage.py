"""Seeded simulations of how often each 95% interval holds the truth. `pytest -s` prints the shares."""

import json

import numpy as np
import pytest
from scipy import stats

from tests.evaluation.stored_metrics import METRIC, write_run
from tf_marl.evaluation import Match, Tournament, compare
from tf_marl.evaluation._plot import stretches
from tf_marl.evaluation.statistics import (
    interval_over_runs,
    mean_of_estimates,
    mean_over_episodes,
    probability_of_improvement,
    score_over_runs,
)
from tf_marl.runs.curves import Curve

SEEDS = 2, 3, 5, 10
SCORES = {
    "normal": lambda random, size: random.normal(size=size),
    "exponential": lambda random, size: random.exponential(size=size),
    "lognormal": lambda random, size: random.lognormal(size=size),
    "half of the runs fail": lambda random, size: (random.random(size) > 0.5) + random.normal(0, 0.2, size),
    "30% of the runs fail": lambda random, size: (random.random(size) > 0.3) + random.normal(0, 0.1, size),
}


def run_scores(kind, size, tasks, random):
    """On a task set, a run's luck is shared by all its tasks, each of which also has its own."""
    luck = SCORES[kind](random, size)
    return luck + random.normal(0, luck.std(), [tasks, *luck.shape]).mean(0) if tasks else luck


def true_score(kind, tasks=0):
    return stats.trim_mean(run_scores(kind, 100_000, tasks, np.random.default_rng(1)), 0.25)


def require_coverage(name, shares):
    print(f"\n{name:48}", *(f"{size}: {share:.1%}" for size, share in shares.items()), end=" ")
    assert min(shares.values()) >= 0.92, shares


def covered(estimates, truth):
    return np.mean([low <= truth <= high for _, low, high in estimates])


@pytest.mark.parametrize("tasks", [0, 10])
@pytest.mark.parametrize("kind", SCORES)
def test_the_interval_over_runs_covers(kind, tasks):
    random, truth, shares = np.random.default_rng(0), true_score(kind, tasks), {}
    for seeds in *SEEDS, 30:
        low, high = interval_over_runs(run_scores(kind, [4000, seeds], tasks, random))
        shares[seeds] = np.mean((low <= truth) & (truth <= high))
    require_coverage(f"score, {kind}, {tasks} tasks", shares)


@pytest.mark.parametrize("seeds", [5, 10, 30])
def test_the_interval_over_runs_is_not_much_wider_than_students(seeds):
    scores = np.random.default_rng(0).normal(size=[1000, seeds])
    low, high = interval_over_runs(scores)
    assert np.mean(high - low) < 1.5 * 2 * stats.t.ppf(0.975, seeds - 1) * stats.sem(scores, axis=1).mean()


@pytest.mark.parametrize("solving", [0.3, 0.5, 0.7, 0.9])
def test_the_interval_covers_when_each_run_has_a_success_of_0_or_1(solving):
    random, truth, shares = np.random.default_rng(0), np.clip(2 * solving - 0.5, 0, 1), {}
    for seeds in SEEDS:
        low, high = interval_over_runs(1.0 * (random.random([4000, seeds]) < solving), share=True)
        shares[seeds] = np.mean((low <= truth) & (truth <= high))
    require_coverage(f"success of 0 or 1, {solving:.0%} solve", shares)


@pytest.mark.parametrize("kind", SCORES)
def test_a_plots_band_covers_at_each_step(kind):
    random, truth, shares, steps = np.random.default_rng(0), true_score(kind), {}, np.arange(400.0)
    for seeds in SEEDS:
        studies = [[Curve(steps, steps + own) for own in x] for x in run_scores(kind, [5, seeds, 400], 0, random)]
        low, high = np.stack([stretches(curves)[0].band for curves in studies], 1) - steps
        shares[seeds] = np.mean((low <= truth) & (truth <= high))
    require_coverage(f"band, {kind}", shares)


@pytest.mark.parametrize("lead", [0, 1])
@pytest.mark.parametrize("kind", ["normal", "lognormal", "30% of the runs fail"])
@pytest.mark.slow
def test_the_probability_of_improvement_covers(kind, lead):
    random, shares = np.random.default_rng(0), {}
    truth = np.mean(np.subtract(*run_scores(kind, [2, 100_000], 10, random)) + lead > 0) if lead else 0.5
    for seeds in SEEDS:
        studies = run_scores(kind, [1000, 2, seeds], 10, random)
        shares[seeds] = covered((probability_of_improvement(x + lead, y) for x, y in studies), truth)
    require_coverage(f"improvement of {truth:.2f}, {kind}", shares)


def test_the_mean_over_environments_covers():
    random, truth, shares = np.random.default_rng(0), np.mean(list(map(true_score, SCORES))), {}
    for seeds in SEEDS:
        studies = np.stack([run_scores(kind, [200, seeds], 0, random) for kind in SCORES], 1)
        shares[seeds] = covered((mean_of_estimates(list(map(score_over_runs, x))) for x in studies), truth)
    require_coverage("mean over environments", shares)


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [0, 4])
def test_compare_covers_from_the_files_of_runs(tasks, tmp_path):
    random, scores, verdicts = np.random.default_rng(0), {}, {}
    for seeds in SEEDS:
        for name, seed in np.ndindex(20, seeds):  # Twenty experiments with the same true score of 0.
            own = random.normal() + random.normal(size=tasks or 1)
            row = {METRIC: own.mean()} | {f"{METRIC}/{task}": own[task] for task in range(tasks)}
            write_run(tmp_path / f"{seeds}/{name}/{seed}", f"a.b = {name}\ntrain.seed = {seed}", [row])
        result = compare(tmp_path / str(seeds))
        scores[seeds] = covered((own[METRIC] for own in result.scores.values()), 0)
        verdicts[seeds] = covered(result.improvements.values(), 0.5)
    require_coverage(f"compare, {tasks} tasks", {"scores": np.mean([*scores.values()])})
    require_coverage(f"compare, {tasks} tasks", {"verdicts": np.mean([*verdicts.values()])})


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize(("kind", "truth"), [("normal", 0), ("exponential", 1), ("half of the runs fail", 0.5)])
def test_the_interval_over_episodes_covers(kind, truth, tasks):
    random, shares = np.random.default_rng(0), {}
    for episodes in *SEEDS, 100:
        shares[episodes] = covered(map(mean_over_episodes, SCORES[kind](random, [600, tasks, episodes])), truth)
    require_coverage(f"episodes, {kind}, {tasks} tasks", shares)


@pytest.mark.slow
@pytest.mark.parametrize("rates", [[0.01], [0.05], [0.3], [0.02, 0.1, 0.99]])
def test_the_interval_of_a_rare_success_and_of_a_difference_in_it_covers(rates):
    random, shares, differences = np.random.default_rng(0), {}, {}
    for episodes in 2, 5, 20, 100:
        ours, theirs = 1.0 * (random.random([2, 300, len(rates), episodes]) < np.array(rates)[:, None])
        shares[episodes] = covered((mean_over_episodes(x, (0, 1)) for x in ours), np.mean(rates))
        differences[episodes] = covered((mean_over_episodes(x, (-1, 1)) for x in ours - theirs), 0)
    require_coverage(f"success rates {rates}", shares)
    require_coverage(f"difference at rates {rates}", differences)


@pytest.mark.slow
def test_a_tournaments_interval_covers_although_its_matches_share_their_deals():
    random, names, shares = np.random.default_rng(0), tuple("abcd"), {}
    for episodes in 5, 50:
        hits = []
        for _ in range(150):
            luck = dict(zip(names, random.normal(size=[4, episodes]), strict=True))  # How each deal suits each player.
            pairs = [
                (x, y, luck[x] - luck[y] + random.normal(0, 0.3, episodes)) for x in names for y in names if x != y
            ]
            matches = tuple(Match(x, y, "first", lead, -lead) for x, y, lead in pairs)
            intervals = json.loads(Tournament(names, matches, False).to_json())["intervals"]
            hits += [low <= 0 <= high for low, high in intervals.values()]
        shares[episodes] = np.mean(hits)
    require_coverage("tournament", shares)
