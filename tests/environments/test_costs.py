"""`Adapter.costs` puts each cost's sum so far into the observation, for every kind of environment."""

import functools

import gymnasium
import numpy as np
import pettingzoo
import pytest
import tensorflow as tf

from benchmarks.tasks.limited import Jobs
from tests.marks import slow
from tests.training import tiny
from tf_marl import NonFiniteError, UsageError, environments, specs
from tf_marl.drivers import Driver
from tf_marl.evaluation import evaluate
from tf_marl.teams import Group, Team
from tf_marl.trajectories import TimeStep


class Kiln(gymnasium.Env):
    """Episodes of three steps. Its heat is the number of the step, and it cracks at the age of `cracks_at`."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, cracks_at=2, heat=None):
        self.cracks_at, self.heat, self.age = cracks_at, heat, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {"heat": 100}

    def step(self, action):
        self.time, self.age = self.time + 1, self.age + 1
        info = {"heat": self.heat or self.time} | ({"fault": {"crack": True}} if self.age == self.cracks_at else {})
        return np.zeros(1, np.float32), 0.0, self.time == 3, False, info


def sums(env, steps, action=None):
    """Returns the first copy's costs in the first frame, and after each step."""
    action = action or {name: np.asarray(x) for name, x in specs.zeros(env.action_spec(), [env.batch_size]).items()}
    return [x.observation["costs"][0].tolist() for x in (env.reset(0), *(env.step(action) for _ in range(steps)))]


def test_numbers_and_flags_are_summed_from_each_episodes_first_step():
    with environments.load(Kiln, 2, costs=["heat", "fault/crack"]) as env:
        assert sums(env, 7) == [[0, 0], [1, 0], [3, 1], [6, 1], [0, 0], [1, 0], [3, 0], [6, 0]]
        assert {key: x.tolist() for key, x in env.info().items()} == {"heat": [6, 6], "fault/crack": [0, 0]}


@pytest.mark.parametrize("workers", [0, slow(1)])
def test_the_agents_costs_are_averaged_as_their_other_numbers_are(workers):
    with environments.load(Jobs, 1, workers, costs=["worked"], info=False) as env:
        assert sums(env, 2, {"agent": np.array([[1, 0]])}) == [[0], [0.5], [1]]


def test_a_cost_that_comes_only_with_a_rare_event_is_found():
    with environments.load(functools.partial(Kiln, cracks_at=900), costs=["fault/crack"]) as env:
        assert sums(env, 1) == [[0], [0]]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (Kiln, {"costs": ["heet"]}, "limit on 'heet'.* Did you mean 'heat'"),
        (environments.Spread, {"costs": ["heat"]}, "limit on 'heat'"),
        (Kiln, {"costs": ["heat"], "info": {"heat": "max"}}, "asks for its 'max'"),
    ],
)
def test_a_cost_that_would_not_be_measured_is_refused(make, options, message):
    with pytest.raises(UsageError, match=message):
        environments.load(make, **options)


@pytest.mark.parametrize(("heat", "error"), [(np.inf, NonFiniteError), (np.nan, NonFiniteError), ([1, 2], UsageError)])
def test_a_cost_that_is_no_finite_number_is_never_taken_for_0(heat, error):
    with (
        environments.load(functools.partial(Kiln, heat=heat), costs=["heat"]) as env,
        pytest.raises(error, match="heat"),
    ):
        sums(env, 1)


class Batched(environments.PythonEnvironment):
    """Episodes of two steps, whose wear is known at their end."""

    def __init__(self, batch_size=1, wear=7.0):
        self.wear = wear
        group = Group(
            ("solo",), specs.BoundedTensorSpec([1], "float32", 0, 1), specs.BoundedTensorSpec([], "int32", 0, 1)
        )
        super().__init__(Team({"all": group}), batch_size)

    def reset(self, seed):
        self.time = -1
        return self.step({})

    def step(self, action):
        self.time, ones = (self.time + 1) % 3, np.ones([self.batch_size, 1], np.float32)
        fields = {"observation": ones[..., None], "alive": ones > 0, "terminated": ones < 0}
        return TimeStep(np.full(self.batch_size, self.time), {"all": 0 * ones}, ones[:, 0], {"groups": {"all": fields}})

    def info(self):
        return (
            {} if self.wear is None else {"wear": np.where(self.time == 2, np.full(self.batch_size, self.wear), np.nan)}
        )


def test_a_python_environment_of_this_librarys_own_kind_is_charged_at_the_last_step():
    with environments.load(Batched, costs=["wear"]) as env:
        assert sums(env, 3) == [[0], [0], [7], [0]]


class Worn(tiny.Noise):
    """Each of its four steps wears by 1, but for the last, which wears by `wear`. A reset gives a NaN."""

    def __init__(self, batch_size=1, wear=4.0):
        super().__init__(batch_size)
        self.wear = wear

    def info(self, state):
        wear = tf.gather([np.nan, 1.0, 1.0, 1.0, self.wear, np.nan], tf.cast(state["time"], tf.int32))
        return {"age": state["time"], "wear": wear}


@pytest.mark.parametrize("wear", [np.nan, np.inf, -np.inf])
def test_a_native_cost_that_is_not_finite_stops_collecting_and_evaluating_by_its_key(wear, eager):
    env = environments.load(functools.partial(Worn, wear=wear), costs=["age", "wear"])
    with pytest.raises(NonFiniteError, match=r"info\['wear'\]"):
        Driver(env, tiny.Constant(env.team.time_step_spec(), env.action_spec()), 4).run()
    with pytest.raises(NonFiniteError, match=r"info\['wear'\]"):
        evaluate("random", env, 1, limits={"wear": 9})


@pytest.mark.parametrize("wear", [np.nan, np.inf])
def test_a_total_that_is_not_finite_is_refused_by_its_key(wear):
    env = environments.load(functools.partial(Batched, wear=wear), costs=["wear"])
    with pytest.raises(NonFiniteError, match=r"info\['wear'\]"):
        sums(env, 2)


@pytest.mark.parametrize(("worn", "new"), [(Worn, tiny.Noise), (Batched, functools.partial(Batched, wear=None))])
def test_a_task_that_lacks_the_key_costs_0(worn, new, eager):
    env = environments.load({"worn": worn, "new": new}, 2, costs=["wear"])
    assert evaluate("random", env, 1, limits={"wear": 9}).info["wear"].tolist() == [[7], [0]]


@pytest.mark.parametrize(("make", "length"), [(Worn, 4), (Batched, 2), (Kiln, 3)])
def test_a_limit_is_met_only_on_whole_episodes(make, length, eager):
    key = "heat" if make is Kiln else "wear"
    with environments.load(make, 2, costs=[key]) as env:
        cut, whole = (evaluate("random", env, 2, max_steps=x, limits={key: 9}) for x in (length - 1, length))
    assert whole.limit_results()[key]["met"] and "unfinished" not in whole.limit_results()[key]
    assert [cut.limit_results()[key][name] for name in ("met", "unfinished")] == [False, 2]
    assert "not known: 2 of the episodes had not ended" in str(cut)


class Rota(pettingzoo.AECEnv):
    """Three agents move in turn, six times in all. A move of `a` costs 1, which `report` puts into the infos."""

    metadata, possible_agents = {}, ("a", "b", "c")

    def __init__(self, report):
        self.report = report

    def observation_space(self, agent):
        return Kiln.observation_space

    def action_space(self, agent):
        return Kiln.action_space

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = list(self.possible_agents), "a", 0
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))

    def step(self, action):
        self.report(self.infos, self.agent_selection, int(self.agent_selection == "a"))
        self.time += 1
        self.agent_selection = self.agents[self.time % 3]
        self.terminations = dict.fromkeys(self.agents, self.time == 6)


REPORTS = {
    "one agent's, which stays": lambda infos, mover, cost: cost and infos["a"].update(cost=cost),
    "each mover's, which stays": lambda infos, mover, cost: infos[mover].update(cost=cost),
    "everyone's": lambda infos, mover, cost: [info.update(cost=cost) for info in infos.values()],
    "a new one for the last agent": lambda infos, mover, cost: infos.update(c={"cost": cost}),
}


@pytest.mark.parametrize("form", REPORTS)
def test_in_a_game_of_turns_each_moves_cost_counts_once(form):
    with environments.load(functools.partial(Rota, REPORTS[form]), costs=["cost"]) as env:
        assert np.ravel(sums(env, 6)).tolist() == [0, 1, 1, 1, 2, 2, 2]
