"""Every combiner and every class of agent, on tasks whose rewards differ tenfold.

An agent hands any combiner the same gradients, so in CI each class meets only one.
"""

import functools

import numpy as np
import pytest
import tree

from tests.agents.algorithms import ONE_OF_EACH_CLASS, actions_of, assert_same, build, changed, values
from tests.agents.awkward import collect, task_set
from tests.marks import long, slow
from tests.reference import assert_close
from tests.xla import compilations
from tf_marl import compilation
from tf_marl.networks import Care, Film, Memory, Mlp, MultiHead, SoftModularization, TaskEmbedding
from tf_marl.optim import FAMO, IMTLG, MGDA, CAGrad, GradNorm, Mean, NashMTL, PCGrad

pytestmark = pytest.mark.usefixtures("eager")
COMBINERS = [Mean, PCGrad, GradNorm, CAGrad, MGDA, IMTLG]
SMALL = Mlp([6], "tanh")


@functools.cache
def plain(name):
    """A batch, and the weights after an update on it without a combiner."""
    env = task_set(actions_of(name))
    agent = build(name, env)
    experience = collect(env, agent, steps=4)
    agent.train(experience)
    return env, experience, values(agent.trainable_variables)


@pytest.mark.parametrize(
    ("name", "combiner"),
    [
        (slow if row % len(COMBINERS) == column else long)(name, combiner)
        for row, name in enumerate(ONE_OF_EACH_CLASS)
        for column, combiner in enumerate(COMBINERS)
    ],
)
def test_a_combiner_steers_the_update_and_reports_on_the_tasks(name, combiner):
    (env, experience, without), agent = plain(name), build(name, plain(name)[0], combiner=combiner())
    before, stats = values(agent.trainable_variables), agent.train(experience).extra
    assert all(changed(agent.trainable_variables, before))
    for component in {"qmix": ["q"], "pqn": ["q"], "hatrpo": ["critic"]}.get(name, ["actor", "critic"]):
        assert stats[f"{component}_task_loss"].shape == stats[f"{component}_task_weight"].shape == [len(env.team.tasks)]
        assert 0 <= stats[f"{component}_conflict"] <= 1
    # SAC's noise falls on other rows when they are taken task by task.
    if combiner is Mean and name != "hasac":
        assert_same(agent.trainable_variables, without, 1e-4)
    elif combiner in (CAGrad, MGDA, IMTLG):
        assert not all(map(functools.partial(np.allclose, atol=1e-5), values(agent.trainable_variables), without))


@pytest.mark.parametrize(
    ("name", "combiner", "changes"),
    [
        long("happo", PCGrad, {"model": MultiHead(SMALL), "memory": Memory("gru", 2, 2), "minibatches": 2}),
        long("hatrpo", IMTLG, {"model": TaskEmbedding(SMALL, 2)}),
        long("coma", MGDA, {"share_weights": True}),
        slow("qmix", CAGrad, {"model": Film(SMALL)}),
        long("pqn", Mean, {"model": SoftModularization(SMALL, 2, 2, 4)}),
        long("vdn", GradNorm, {"model": Care(SMALL, 2, 3)}),
        long("had3qn", Mean, {"model": SoftModularization(SMALL, 2, 2, 4)}),
        long("hasac", GradNorm, {"model": Care(SMALL, 2, 3)}),
        long("hasac", FAMO, {}),
        long("hatd3", PCGrad, {}),
        long("pqn", NashMTL, {}),
    ],
    ids=lambda value: getattr(value, "__name__", value if isinstance(value, str) else ""),
)
def test_combiners_and_task_models_compile_once_and_equal_eager_mode(name, combiner, changes):
    env = task_set(actions_of(name))
    eager, compiled = (build(name, env, combiner=combiner(), **changes) for _ in range(2))
    experience = collect(env, eager, steps=4)
    expected = eager.train(experience), values(eager.variables)
    others = [tree.map_structure(lambda leaf, n=n: np.roll(leaf, n, 0), experience) for n in range(1, 4)]
    with compilation.mode("xla"):
        got = compiled.train(experience), values(compiled.variables)
        assert compilations(lambda: [compiled.train(batch) for batch in others]) == 0
    tree.map_structure(functools.partial(assert_close, tolerance=1e-2 if name == "hatrpo" else 1e-3), got, expected)
