"""The runner that gives each run a Ray actor."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, cast

from tf_marl.distributed import cluster
from tf_marl.studies.processes import Job, Runner, print_line
from tf_marl.studies.remote.job import AbandonedError, NodeLostError, RemoteJob
from tf_marl.studies.remote.node import Node

_SECONDS_BETWEEN_CHECKS = 0.2
_SECONDS_BEFORE_NOTE = 60
_SECONDS_TO_CLOSE = 10


class RayRunner(Runner):
    """Runs at most `most` `tf-marl train` commands at once on a Ray cluster, and no more than it has CPUs for.

    A run reserves one CPU, or one for each of its workers. The block of a `with` joins the cluster and leaves it.
    """

    def __init__(self, address: str, most: int, on_line: Callable[[str, str], None] = print_line) -> None:
        super().__init__(on_line)
        self._ray, self._address, self._most = cluster.import_ray(), address, most
        self._cpus: dict[str, int] = {}

    def __enter__(self) -> Self:
        if not self._ray.is_initialized():
            cluster.connect(self._address)
            self._cleanup.callback(self._ray.shutdown)
        self._actor_class = self._ray.remote(Node)
        return super().__enter__()

    def _has_room(self) -> bool:
        taken = list(self._cpus.values())
        return not taken or (len(taken) < self._most and sum(taken) + taken[-1] <= sum(self._cpus_by_node()))

    def _start(
        self, name: str, arguments: Sequence[str], on_line: Callable[[str], None], on_end: Callable[[int], None]
    ) -> Job:
        job = RemoteJob(arguments, self._node_for, on_line, on_end)
        self._cpus[name] = self._cpus_for(job)
        return job

    def _release(self, name: str) -> None:
        del self._cpus[name]

    def _cpus_by_node(self) -> list[int]:
        return [int(node["Resources"].get("CPU", 0)) for node in self._ray.nodes() if node["Alive"]]

    def _cpus_for(self, job: RemoteJob) -> int:
        return min(job.inputs.threads, max([1, *self._cpus_by_node()]))

    @contextlib.contextmanager
    def _node_for(self, job: RemoteJob) -> Iterator[Node]:
        """Gives an actor. Ray ends it if this process dies, and that ends its run."""
        actor = self._actor_class.options(num_cpus=self._cpus_for(job), scheduling_strategy="SPREAD").remote()
        node = _Calls(self._ray, actor, job)
        try:
            yield cast(Node, node)
        finally:
            if node.has_answered:
                self._ray.wait([actor.close.remote()], timeout=_SECONDS_TO_CLOSE)
            self._ray.kill(actor)


class _Calls:
    """Makes an actor's methods into plain calls, which wait for their result."""

    def __init__(self, ray: Any, actor: Any, job: RemoteJob) -> None:
        self._ray, self._actor, self._job = ray, actor, job
        self.has_answered = False

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, getattr(self._actor, method))

    def _call(self, method: Any, *arguments: Any) -> Any:
        answer, note_at = method.remote(*arguments), time.monotonic() + _SECONDS_BEFORE_NOTE
        while not self._job.is_abandoned:
            try:
                result = self._ray.get(answer, timeout=_SECONDS_BETWEEN_CHECKS)
            except self._ray.exceptions.GetTimeoutError:
                if not self.has_answered and time.monotonic() > note_at:
                    self._job.on_line("Waiting for a node with a free CPU.")
                    note_at = float("inf")
            except self._ray.exceptions.RayError as error:
                raise NodeLostError(_reason(error)) from None
            else:
                self.has_answered = True
                return result
        raise AbandonedError


def _reason(error: Any) -> str:
    """Returns the line of Ray's message that says what happened, which is the last."""
    return str(getattr(error, "cause", None) or error).strip().rpartition("\n")[2].strip()
