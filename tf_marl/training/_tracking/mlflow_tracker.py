"""A run in MLflow. `MlflowClient`, unlike `mlflow.start_run`, adds nothing about the user, the program or the host."""

import importlib.util
import os
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from tf_marl.training._tracking.names import MlflowNames
from tf_marl.training._tracking.tracker import Files, Row, Status

_ID_TAG = "tf_marl.id"
_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LONGEST_VALUE = 6000


class MlflowTracker:
    """A `Tracker` that asks MLflow which steps it has of each metric, and sends the others."""

    def __init__(self, files: Files, settings: Mapping[str, Any]) -> None:
        # The default store is a database, which mlflow-skinny alone cannot open.
        has_store = mlflow.is_tracking_uri_set() or _can_open_databases()
        self._client = mlflow.MlflowClient(None if has_store else Path("mlruns").absolute().as_uri())
        run = self._find_or_create(files)
        self._id, self._start_time = run.info.run_id, run.info.start_time
        self._client.update_run(self._id, "RUNNING")
        self._names = MlflowNames(run.data.metrics)
        with ThreadPoolExecutor(8) as pool:
            histories = pool.map(lambda name: self._client.get_metric_history(self._id, name), run.data.metrics)
            self._held = {(x.key, x.step) for history in histories for x in history}
        self._seconds = 0.0
        self._send_settings(settings, run)

    def send(self, rows: Sequence[Row]) -> int:
        metrics = []
        for row in rows:
            self._seconds = row.get("seconds", self._seconds)
            metrics += self._new_metrics(row, int(row["env_steps"]))
        self._client.log_batch(self._id, metrics, synchronous=True)
        return len(rows)

    def close(self, status: Status, result: Mapping[str, float | str], env_steps: int) -> None:
        metrics = self._new_metrics({name: x for name, x in result.items() if not isinstance(x, str)}, env_steps)
        tags = [RunTag(name, x) for name, x in result.items() if isinstance(x, str)]
        self._client.log_batch(self._id, metrics, tags=tags, synchronous=True)
        self._client.set_terminated(self._id, _STATUSES[status])

    def _new_metrics(self, numbers: Row, step: int) -> list[Metric]:
        # The time of training and not of sending, so that rows which are sent late have their place.
        time = self._start_time + round(1000 * self._seconds)
        named = {self._names(name): numbers[name] for name in sorted(numbers)}  # `a` before `a/b`.
        return [Metric(name, float(x), time, step) for name, x in named.items() if (name, step) not in self._held]

    def _send_settings(self, settings: Mapping[str, Any], run: Run) -> None:
        """Sends new settings as parameters. A parameter cannot change, so a later value goes into a tag."""
        held = run.data.params
        names = MlflowNames(held)
        values = {names(name): str(x)[:_LONGEST_VALUE] for name, x in settings.items()}
        params = [Param(name, x) for name, x in values.items() if name not in held]
        tags = [RunTag(name, x) for name, x in values.items() if x != run.data.tags.get(name, held.get(name, x))]
        self._client.log_batch(self._id, params=params, tags=tags, synchronous=True)

    def _find_or_create(self, files: Files) -> Run:
        state = {"id": uuid.uuid4().hex} | files.read_state()
        if "run_id" in state:
            try:
                if (run := self._client.get_run(state["run_id"])).info.lifecycle_stage == "active":
                    return run
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        # The tag finds a run that was created, though the answer never came.
        files.write_state(state)
        experiment = self._experiment_id()
        found = self._client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{state['id']}'")
        run = found[0] if found else self._client.create_run(experiment, None, {_ID_TAG: state["id"]}, files.root.name)
        files.write_state(state | {"run_id": run.info.run_id})
        return run

    def _experiment_id(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        # `mlflow.set_experiment` sets the id, and then outranks the name.
        if (given := os.environ.get("MLFLOW_EXPERIMENT_ID")) or not name:
            return given or "0"
        experiment = self._client.get_experiment_by_name(name)
        return experiment.experiment_id if experiment else self._client.create_experiment(name)


def _can_open_databases() -> bool:
    return all(map(importlib.util.find_spec, ("alembic", "sqlalchemy")))
