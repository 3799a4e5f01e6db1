import json
import random
import subprocess
import sys
import time
import types

import numpy as np
import pytest

from tests.training import levels, tiny
from tests.training.levels import Harder
from tf_marl import UsageError, training
from tf_marl.training._curriculum import Curriculum, TrainingEnvironment

LEVELS = [0, 0, 0, 1, 1, 1, 2, 2, 2, 3]


def rewards(root):
    return [row["reward_per_step"] for row in tiny.rows(root)]


def interrupted(root, *bindings, after):
    for count in after:
        with pytest.raises(InterruptedError):
            levels.train(root, *bindings, callbacks=[Harder(count)])
    return levels.train(root, *bindings, callbacks=[Harder()])


@pytest.mark.slow
def test_a_curriculum_in_workers_goes_through_the_same_levels_after_a_resume(tmp_path):
    interrupted(tmp_path, levels.PYTHON, "train.workers = 2", after=[4])
    assert rewards(tmp_path) == LEVELS


@pytest.mark.slow
def test_a_native_curriculum_resumes_exactly_and_compiles_once(tmp_path):
    assert levels.train(tmp_path / "whole", levels.NATIVE, callbacks=[Harder()]).traces == 1
    interrupted(tmp_path / "broken", levels.NATIVE, after=[3, 7])
    assert tiny.saved(tmp_path / "broken") == tiny.saved(tmp_path / "whole")
    assert tiny.rows(tmp_path / "broken") == tiny.rows(tmp_path / "whole")
    assert rewards(tmp_path / "whole")[-1] > 3 > rewards(tmp_path / "whole")[0]


@pytest.mark.slow
def test_a_resume_repeats_calls_that_change_the_environment_and_evaluations_see_none(tmp_path):
    class Bonus(training.Callback):
        def on_iteration_end(self, run):
            if run.iterations <= 2:
                run.env.call("add_bonus", 10.0)
            assert run.env.call("bonus") == (10.0 * min(run.iterations, 2),) * 2

    evaluation = "PeriodicEvaluation.every_steps = 8\nPeriodicEvaluation.episodes = 1"
    for steps in 24, 40:
        levels.train(tmp_path, levels.PYTHON, evaluation, steps=steps, callbacks=[Bonus()])
    assert rewards(tmp_path) == [0, 10, 20, 20, 20]
    assert {row["eval_return_team_sum"] for row in tiny.rows(tmp_path)} == {0}


def recorded():
    seen = []
    copies = types.SimpleNamespace(batch_size=1, set_attr=lambda *arguments: seen.append(arguments))
    return TrainingEnvironment(copies, None), seen


@pytest.mark.parametrize(
    "value",
    [None, "hard", float("inf"), (1, [2.5, True]), {3: {"dict": ()}}, np.float32(0.1), np.ones([0, 2], np.int8)],
)
def test_a_value_comes_back_from_a_checkpoint_with_its_type(value):
    (first, _), (second, seen) = recorded(), recorded()
    for each in "earlier", value:
        first.set_attr("level", each)
    (resumed := Curriculum(second)).set_state(json.loads(json.dumps(Curriculum(first).get_state())))
    resumed.on_train_begin(None)
    assert repr(seen) == repr([("level", value)])


@pytest.mark.parametrize("value", [len, {"maps": [object()]}, np.array([None])])
def test_a_value_that_no_checkpoint_can_hold_is_refused_before_it_is_set(value):
    env, seen = recorded()
    with pytest.raises(UsageError, match=r"A checkpoint cannot hold the .* for 'level'"):
        env.set_attr("level", value)
    assert not seen


@pytest.mark.long
@pytest.mark.parametrize("bindings", [(levels.PYTHON, "train.workers = 2"), (levels.NATIVE,)], ids=["python", "native"])
def test_a_curriculum_that_is_killed_at_random_ends_as_an_unbroken_one(tmp_path, bindings):
    bindings, broken, chance = (*bindings, "train.steps = 480"), tmp_path / "broken", random.Random(0)
    levels.train(tmp_path / "whole", *bindings, callbacks=[Harder()])
    for target in sorted(chance.sample(range(40, 320), 2)):
        with subprocess.Popen([sys.executable, "-m", levels.__name__, broken, *bindings], cwd=tiny.ROOT) as process:
            while (
                process.poll() is None and max(training.Checkpoints(broken / "checkpoints").steps, default=0) < target
            ):
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.02))
            process.kill()
        assert process.returncode == -9
    levels.train(broken, *bindings, callbacks=[Harder()])
    assert rewards(broken) == rewards(tmp_path / "whole")
    if levels.NATIVE in bindings:
        assert tiny.saved(broken) == tiny.saved(tmp_path / "whole")
    else:
        assert rewards(broken) == [iteration // 3 for iteration in range(60)]
