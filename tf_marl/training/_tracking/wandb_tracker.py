"""A run in Weights & Biases."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb

from tf_marl.training._tracking.names import wandb_name
from tf_marl.training._tracking.tracker import Files, Row, Status

_EXIT_CODES = {"finished": 0, "stopped": 255, "failed": 1}
# These turn off all that the client gathers by itself.
_SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "docker": "",
    "host": "",
    "label_disable": True,
    "program": "tf-marl",
    "program_abspath": "",
    "program_relpath": "",
    "sagemaker_disable": True,
    "save_code": False,
    "sync_tensorboard": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class WandbTracker:
    """A `Tracker` that notes each row before it logs it, since W&B tells only how far its own steps have come.

    W&B's step is `env_steps` where it can be. It must rise, so a row that redoes lost work gets the next free one. The
    charts go by the column `env_steps`.

    The state has the run's `id`, `entity` and `project`; in `rows`, each row's `env_steps` and W&B's step for it; in
    `closed_at`, the next step as of the last `close`; and in `open_folder`, an offline folder that was never closed.
    """

    def __init__(self, files: Files, settings: Mapping[str, Any]) -> None:
        self._files = files
        _disconnect()
        state: dict[str, Any] = {"id": uuid.uuid4().hex, "rows": [], "closed_at": 0, **files.read_state()}
        self._state = state
        self._remove_open_folder()
        files.write_state(state)
        self._run = run = self._init()
        self._next_step = state["closed_at"] if run.offline else run.step
        state["rows"] = [(env_steps, step) for env_steps, step in state["rows"] if step < self._next_step]
        state |= {"entity": run.entity, "project": run.project, "closed_at": min(state["closed_at"], self._next_step)}
        state["open_folder"] = run.settings.sync_dir if run.offline else None
        files.write_state(state)
        self._held = {env_steps for env_steps, _ in state["rows"]}
        run.config.update({wandb_name(name): x for name, x in settings.items()}, allow_val_change=True)
        run.define_metric("*", step_metric="env_steps")

    def send(self, rows: Sequence[Row]) -> int:
        new = {}
        for row in rows:
            if row["env_steps"] not in self._held:
                step = max(int(row["env_steps"]), self._next_step)
                new[step], self._next_step = row, step + 1
                self._state["rows"].append((row["env_steps"], step))
        self._files.write_state(self._state)
        for step, row in new.items():
            self._run.log({wandb_name(name): x for name, x in row.items()}, step=step, commit=True)
        return len(rows) - len(new)  # The client only queues the new ones.

    def close(self, status: Status, result: Mapping[str, float | str], env_steps: int) -> None:
        self._run.summary.update(dict(result))
        self._run.finish(_EXIT_CODES[status])
        self._files.write_state(self._state | {"closed_at": self._next_step, "open_folder": None})

    def _init(self) -> wandb.Run:
        chosen = wandb.setup(wandb.Settings(**_SETTINGS)).settings
        folder = Path(chosen.root_dir).absolute()
        # The client would send a `config-defaults.yaml` that lies in the working directory.
        with contextlib.chdir(self._files.settings.parent):
            return wandb.init(
                id=self._state["id"],
                entity=self._state.get("entity") or None,
                # The client's default is made of the names of local folders.
                project=self._state.get("project") or chosen.project or "tf_marl",
                name=chosen.run_name or self._files.root.name,
                dir=folder,
                resume="allow",
            )

    def _remove_open_folder(self) -> None:
        """Removes the offline folder of a sender that was killed. It may lack any of its rows, so all are sent anew."""
        folder = Path(self._state.pop("open_folder", None) or "")
        if folder.name.startswith("offline-run-") and (folder / f"run-{self._state['id']}.wandb").is_file():
            shutil.rmtree(folder)


def _disconnect() -> None:
    """Makes the client start a new service process, and not use that of a failed attempt or of the user's own run."""
    with contextlib.suppress(Exception, SystemExit):  # It raises either if that process has died.
        wandb.teardown()
    os.environ.pop("WANDB_SERVICE", None)
