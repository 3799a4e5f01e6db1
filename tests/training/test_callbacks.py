import json
import os
import signal
import time

import numpy as np
import pytest

from tests.training import tiny
from tf_marl import UsageError, serving, training
from tf_marl.training import Callback, EarlyStopping


class Recorder(Callback):
    def __init__(self):
        self.calls, self.rows, self.count = [], [], 0

    def on_train_begin(self, run):
        self.calls.append(("begin", run.env_steps, self.count))

    def on_iteration_end(self, run):
        self.count += 1
        run.log(count=self.count)

    def on_metrics(self, run, row):
        self.rows.append(row)

    def on_train_end(self, run):
        self.calls.append(("end", run.env_steps, run.is_finished, (run.root_dir / "policy").exists()))

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


class Failing(Callback):
    def __init__(self, hook, error):
        setattr(self, hook, lambda run, *_: run.env_steps == 24 and self.fail(error))

    def fail(self, error):
        raise error


@pytest.mark.slow
def test_hooks_see_whole_rows_and_their_state_survives_a_resume(run, finished, tmp_path):
    first, second = Recorder(), Recorder()
    run(tmp_path, "PeriodicEvaluation.every_steps = 16\nPeriodicEvaluation.episodes = 2", steps=24, callbacks=[first])
    run(tmp_path, callbacks=[Callback(), second])
    assert first.calls == [("begin", 0, 0), ("end", 24, True, True)]
    assert second.calls == [("begin", 24, 3), ("end", 80, True, True)]
    written = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert first.rows + second.rows == written
    assert [row["count"] for row in written] == list(range(1, 11))
    assert [row["env_steps"] for row in written if "eval_return_team_sum" in row] == [16, 24]
    assert tiny.saved(tmp_path) == tiny.saved(finished)


@pytest.mark.parametrize(
    ("hook", "error"), [("on_iteration_end", KeyError("pruned")), ("on_metrics", SystemExit("enough"))]
)
@pytest.mark.slow
def test_an_exception_in_a_hook_saves_the_run_and_arrives_unchanged(run, finished, tmp_path, hook, error):
    recorder = Recorder()
    with pytest.raises(type(error)) as caught:
        run(tmp_path, callbacks=[Failing(hook, error), recorder])
    assert caught.value is error and recorder.calls[-1] == ("end", 24, False, False)
    assert training.Checkpoints(tmp_path / "checkpoints").steps == [24]
    run(tmp_path)
    assert tiny.saved(tmp_path) == tiny.saved(finished)
    assert [row["loss"] for row in tiny.rows(tmp_path)] == [row["loss"] for row in tiny.rows(finished)]


def test_an_exception_in_an_iterations_own_hook_keeps_the_weights_that_met_its_target(run, tmp_path):
    class Stop(training.Iteration):
        def flush(self):
            if (row := super().flush())["updates"] == 4:
                levels.append(float(self.agent.policy.level))
                raise StopIteration
            return row

    levels = []
    with pytest.raises(StopIteration):
        run(tmp_path, iteration=Stop)
    assert [float(training.load_policy(tmp_path).level)] == levels


def test_a_second_signal_ends_an_iteration_that_hangs(run, tmp_path):
    class Hangs(training.Iteration):
        def run(self):
            for _ in range(2 * (int(self.agent.train_step_counter) == 2)):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.01)
            return super().run()

    with pytest.raises(SystemExit, match="143"):
        run(tmp_path, iteration=Hangs)
    assert training.Checkpoints(tmp_path / "checkpoints").steps == [16]


@pytest.mark.slow
def test_a_stopped_run_is_finished_until_it_is_given_more_steps(run, finished, tmp_path):
    stopping = "train.callbacks = [@EarlyStopping()]\nEarlyStopping.metric = 'updates'\nEarlyStopping.target = 3"
    run(tmp_path, stopping, steps=72)
    assert serving.provenance(tmp_path / "policy")["env_steps"] == tiny.rows(tmp_path)[-1]["env_steps"] == 24
    before = tiny.contents(tmp_path)
    run(tmp_path, stopping, steps=72)
    assert tiny.contents(tmp_path) == before
    run(tmp_path, stopping.replace("= 3", "= 3\ntrain.callbacks = []"))
    assert tiny.saved(tmp_path) == tiny.saved(finished)


@pytest.mark.parametrize(
    ("options", "values", "stops_at"),
    [
        ({"target": 3}, [1, None, 3, 4], 3),
        ({"metric": "-cost", "target": 2}, [5, 3, 2, 1], 3),
        ({"patience": 2}, [1, 3, 2, None, 3, 9], 5),
        ({"metric": "-cost", "patience": 2}, [3, 4, 2, 3, 1, 5], None),
    ],
)
def test_early_stopping_ends_at_a_target_or_on_a_plateau_across_resumes(tmp_path, options, values, stops_at):
    run, state = training.Run(tmp_path, None, None, steps=100), None
    for run.env_steps, value in enumerate(values, 1):
        callback = EarlyStopping(**options)
        if state:
            callback.set_state(json.loads(state))
        callback.on_metrics(run, {} if value is None else {"return_team_sum": value, "cost": value})
        state = json.dumps(callback.get_state())
        if run.is_finished:
            break
    assert (run.env_steps if run.is_finished else None) == stops_at


def test_mistakes_with_callbacks_are_named(run, tmp_path):
    with pytest.raises(UsageError, match="must list Callback objects"):
        run(tmp_path, callbacks=[EarlyStopping])
    with pytest.raises(UsageError, match="needs a `target`"):
        EarlyStopping()
    handle = training.Run(tmp_path, None, None, steps=1)
    with pytest.raises(UsageError, match="level='hard'"):
        handle.log(level="hard")
    with pytest.raises(UsageError, match="`env_steps` is a column"):
        handle.log(env_steps=1)


def test_a_callback_may_write_into_a_new_run_and_stop_it_from_its_first_hook(run, tmp_path):
    class Early(Callback):
        def on_train_begin(self, run):
            (run.root_dir / "notes.txt").write_text("begun")
            run.stop()

    run(root := tmp_path / "run", callbacks=[Early()])
    assert (root / "notes.txt").read_text() == "begun"
    assert serving.provenance(root / "policy")["env_steps"] == 8


def test_a_state_that_json_cannot_hold_is_named_and_costs_no_weights(run, tmp_path):
    class Keeper(Callback):
        def __init__(self, state):
            self.state = state

        def get_state(self):
            return self.state

        def set_state(self, state):
            self.state = state

    with pytest.raises(UsageError, match=r"Keeper\.get_state must return what JSON can hold: it has a set"):
        run(tmp_path, callbacks=[Keeper({"best": np.float32(2)}), Keeper({1})])
    assert training.Checkpoints(tmp_path / "checkpoints").steps == [80]
    run(tmp_path, callbacks=[keeper := Keeper(None)])
    assert keeper.state == {"best": 2.0} and (tmp_path / "policy").exists()


def test_a_run_that_stopped_on_a_plateau_is_patient_again_when_extended(tmp_path):
    callback, run = EarlyStopping(patience=2), training.Run(tmp_path, None, None, steps=100, env_steps=1)
    for value in 3, 2, 1:
        callback.on_metrics(run, {"return_team_sum": value})
    assert run.is_finished
    run.steps = 200
    callback.on_metrics(run, {"return_team_sum": 1})
    assert not run.is_finished


def test_stopping_on_evaluations_that_never_come_is_refused(run, tmp_path):
    with pytest.raises(UsageError, match=r"needs `PeriodicEvaluation\.every_steps`"):
        run(tmp_path, callbacks=[EarlyStopping("eval_return_team_sum", patience=3)])


@pytest.mark.slow
def test_an_evaluation_keeps_its_own_row_when_an_exception_comes_before_that(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tf_marl.training._loop.row_is_due", lambda _: False)
    periodic = "PeriodicEvaluation.every_steps = 24\nPeriodicEvaluation.episodes = 2\ntrain.steps = 32"
    with pytest.raises(KeyError):
        run(tmp_path, periodic, callbacks=[Failing("on_iteration_end", KeyError())])
    run(tmp_path, periodic)
    assert [row["env_steps"] for row in tiny.rows(tmp_path) if "eval_return_team_sum" in row] == [24, 32]
