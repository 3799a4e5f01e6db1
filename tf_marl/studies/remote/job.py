"""One run on the cluster, from its start to its end, on however many nodes that takes."""

import signal
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from tf_marl._errors import UsageError
from tf_marl.config import trust
from tf_marl.runs.checkpoints import Checkpoints
from tf_marl.runs.directory import RunDirectory
from tf_marl.studies.remote.inputs import Inputs
from tf_marl.studies.remote.mirror import Mirror
from tf_marl.studies.remote.node import Command, Node

_MOST_LOSSES_IN_A_ROW = 3
_SECONDS_BETWEEN_NEWS = 1.0
_STOPPED = 128 + signal.SIGTERM


class NodeLostError(Exception):
    """The node died, or can no longer hold the run."""


class AbandonedError(Exception):
    """The run is to end without waiting for its node."""


class RemoteJob:
    """Follows a `tf-marl train` command in a thread. If its node is lost, it resumes on another from what is at home.

    Args:
      arguments: The command's.
      open_node: Gives a node for this job, whose calls raise `NodeLostError`, or `AbandonedError` if it `is_abandoned`.
      on_line: Gets each line of output.
      on_end: Gets the exit code, once the run's last files are at home.

    Attributes:
      inputs: What the command needs.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        open_node: Callable[["RemoteJob"], AbstractContextManager[Node]],
        on_line: Callable[[str], None],
        on_end: Callable[[int], None],
    ) -> None:
        self.inputs, self.on_line = Inputs(arguments), on_line
        self._arguments, self._open_node = arguments, open_node
        self._is_stopping = self._is_terminated = self._has_started = False
        threading.Thread(target=lambda: on_end(self._exit_code()), daemon=True).start()

    @property
    def is_abandoned(self) -> bool:
        """Whether there is no reason to wait for the node: nothing is to be saved, or nothing has started."""
        return self._is_terminated or (self._is_stopping and not self._has_started)

    def stop(self) -> None:
        self._is_stopping = True

    def terminate(self) -> None:
        self._is_terminated = True

    def _exit_code(self) -> int:
        try:
            with Mirror(self.inputs.root) as mirror:
                return self._run_to_end(mirror)
        except AbandonedError:
            return _STOPPED
        except (UsageError, NodeLostError, OSError) as error:
            self.on_line(f"tf-marl: error: {error}")
            return 2 if isinstance(error, UsageError) else 1
        except Exception:
            self.on_line(traceback.format_exc().rstrip())
            return 1

    def _run_to_end(self, mirror: Mirror) -> int:
        losses, checkpoints = 0, Checkpoints(RunDirectory(self.inputs.root).checkpoints)
        while True:
            saved, self._has_started = checkpoints.steps, False
            try:
                with self._open_node(self) as node:
                    return self._run_on(node, mirror)
            except NodeLostError as error:
                if self._is_stopping:
                    self.on_line(f"Warning: its node was lost, so its last checkpoint here stands. {error}")
                    return _STOPPED
                losses = losses + 1 if checkpoints.steps == saved else 1
                if losses == _MOST_LOSSES_IN_A_ROW:
                    raise NodeLostError(f"The run lost {losses} nodes with no checkpoint in between. {error}") from None
                self.on_line(f"Warning: its node was lost, and it goes on elsewhere from its last checkpoint. {error}")

    def _run_on(self, node: Node, mirror: Mirror) -> int:
        inputs, relocation = self.inputs, self.inputs.send(node)
        arguments, imports = [*map(relocation.argument, self._arguments)], sorted(map(str, inputs.code.imports))
        folder, root = str(Path.cwd()), str(inputs.root)
        node.start(Command(arguments, inputs.threads, folder, root, imports, inputs.variables, trust.entries()))
        self._has_started, was_told = True, False
        while True:
            if self._is_stopping and not was_told:
                node.stop()
                was_told = True
            lines, changes, code = node.news(_SECONDS_BETWEEN_NEWS)
            for line in lines:
                self.on_line(relocation.at_home(line))
            mirror.update(changes, node, relocation)
            if code in (_STOPPED, -signal.SIGTERM) and not self._is_stopping:
                raise NodeLostError("The run got SIGTERM there, as when a machine shuts down.")
            if code is not None:
                return code
