"""A driver whose environments are spread over Ray actors."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import compilation, environments, rng
from tf_marl._errors import UsageError, require_count, require_range
from tf_marl._runtime.module import Module
from tf_marl.distributed import cluster
from tf_marl.distributed._collector import Collector, with_files
from tf_marl.environments.apis.layers import for_each_copy
from tf_marl.environments.batching.pickling import LazyPickle, Settings
from tf_marl.environments.history import History
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.environments.making.names import importable_path
from tf_marl.policies import Policy
from tf_marl.teams import Team, with_costs
from tf_marl.trajectories import Trajectory

_LOG = logging.getLogger("tf_marl")
_MOST_LOSSES_IN_A_ROW = 3
_SECONDS_TO_EXIT = 3  # For collectors that may be stuck in a call.
# A small share of a CPU, so that a replacement finds room on the nodes that are left.
_PLACEMENT = {"num_cpus": 0.01, "scheduling_strategy": "SPREAD"}


@gin.configurable(module="tf_marl.distributed")
class RayDriver(Module):
    """Collects rollouts as a `Driver` does, on a Ray cluster. Each `run` sends the policy's weights first.

    The collectors get this process's gin bindings, and the modules that it imported from outside the installed
    packages. A collector that is lost is replaced, and its environments start new episodes.

    Args:
      address: "HOST:PORT" or "auto". A process that has joined a cluster already stays with that one.
      make_env: As for `environments.load`.
      policy: The policy whose weights are sent.
      make_policy: Builds a policy with the same variables from a `Team`, in each collector.
      batch_size: The number of copies of the environment in all, which is rounded up as by `environments.load`.
      steps: The moves of each copy in a rollout.
      collectors: The number of actors, or 0 for as many as the cluster has CPUs. Each gets at least one copy.
      seed: Seeds the environments and the policy's draws.
      mode: How the collectors compile.
      timeout: The seconds after which a collector that has not answered counts as lost.
      actor_options: Options for Ray's actors, such as `{"num_cpus": 1}`. Without `"num_gpus"`, a collector sees no GPU.
      scripts: By agent, a function that plays it in a PettingZoo or Gymnasium environment, whatever the policy does.
      costs: As in `Adapter`.

    Attributes:
      batch_size: The number of copies, after rounding.
    """

    def __init__(
        self,
        address: str,
        make_env: MakeEnv,
        policy: Policy,
        make_policy: Callable[[Team], Policy],
        batch_size: int,
        steps: int = 128,
        *,
        collectors: int = 0,
        seed: int = 0,
        mode: compilation.Mode = "auto",
        timeout: float = 600.0,
        actor_options: Mapping[str, Any] | None = None,
        scripts: Mapping[str, Callable[[Any, Any], Any]] | None = None,
        costs: Sequence[str] = (),
    ) -> None:
        super().__init__()
        require_count(batch_size=batch_size, steps=steps)
        require_count(0, collectors=collectors)
        require_range(1e-3, timeout=timeout)
        with environments.load(make_env, costs=costs) as smallest:
            unit, tasks = smallest.batch_size, len(smallest.team.tasks) or 1
        self._is_native = isinstance(smallest, environments.NativeEnvironment)
        units = -(-batch_size // unit)
        self.batch_size, self.steps = units * unit, steps
        with self._unnamed():
            self._seeds = rng.Stream(seed, "collectors")
        shipped = (
            Settings(),
            LazyPickle(
                (with_files(make_env, importable_path), make_policy, scripts, costs), "The environment or the agent"
            ),
        )
        self._pool = _Pool(address, _actor_options(actor_options or {}), timeout)
        count = min(collectors or max(self._pool.cpus, 1), units)
        sizes = [len(share) * unit for share in np.array_split(np.arange(units), count)]
        variables, spec = policy.variables, with_costs(policy.trajectory_spec, costs)
        info: dict[str, np.ndarray] = {}
        history = History[list[LazyPickle]]()  # Each change has a request for each slot.
        # The collectors' copies, one collector after another, in the order of the batch.
        order = _joined(np.split(np.arange(self.batch_size), np.cumsum(sizes)[:-1]), tasks)
        rows = np.split(np.argsort(order), np.cumsum(sizes)[:-1])

        def arguments(slot: int) -> tuple[Any, ...]:
            own_seed = int(self._seeds.next().numpy().view(np.uint32)[0])
            return *shipped, sizes[slot], steps, own_seed, mode, [requests[slot] for requests in history]

        def steer(request_for: Callable[[np.ndarray], Any], sets: str | None = None) -> tuple[Any, ...]:
            requests = [LazyPickle(request_for(own), "A value for the environment") for own in rows]
            answers = self._pool.ask("steer", arguments, requests)
            history.add(requests, sets)
            results = [result for answer in answers for result in answer or ()]
            return tuple(results[at] for at in order) if results else ()

        def run() -> Trajectory:
            weights = [variable.numpy() for variable in variables]
            parts, infos = zip(*self._pool.ask("collect", arguments, [self._pool.shared(weights)] * count), strict=True)
            blanks = [np.full([size, steps], np.nan) for size in sizes]
            info.clear()
            for key in {key: None for own in infos for key in own}:
                info[key] = _joined([own.get(key, blank) for own, blank in zip(infos, blanks, strict=True)], tasks)
            return tree.unflatten_as(spec, [tf.constant(_joined(x, tasks)) for x in zip(*parts, strict=True)])

        self._run, self._info, self._steer = run, info.copy, steer

    def _named_state(self) -> Mapping[str, Any]:
        return {"seeds": self._seeds}

    def run(self) -> Trajectory:
        """Collects the next `[batch_size, steps + 1]` frames, with each task's copies in one block.

        Raises:
          WorkerError: The user's code raised an exception in a collector, or a collector is lost again and again.
        """
        return self._run()

    def info(self) -> dict[str, np.ndarray]:
        """Returns the environment's own numbers for the latest rollout, as `Driver.info` does."""
        return self._info()

    def set_attr(self, name: str, value: Any) -> None:
        """Sets an attribute of every copy, as `Environment.set_attr` does. It holds for a replaced collector too."""
        if self._is_native or not isinstance(value, list | tuple):
            self._steer(lambda _: ("set_attr", (name, value), {}), name)
        else:
            values = for_each_copy(name, value, self.batch_size)
            self._steer(lambda rows: ("set_attr", (name, [values[row] for row in rows]), {}), name)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of every copy, as `Environment.call` does. A replaced collector repeats the calls so far."""
        return self._steer(lambda _: ("call", (name, *args), kwargs))

    def close(self) -> None:
        """Closes the environments, ends the collectors, and leaves the cluster if this driver joined it."""
        self._pool.close()

    def __enter__(self) -> Self:
        """Returns the driver, which is closed when the `with` block ends."""
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Pool:
    """Actors in numbered slots, which start when they are first needed."""

    def __init__(self, address: str, options: dict[str, Any], timeout: float) -> None:
        self._ray, self._timeout = cluster.import_ray(), timeout
        try:
            self._remote = self._ray.remote(**options)(Collector)
        except (TypeError, ValueError) as error:
            raise UsageError(f"`actor_options`: {error}") from None
        self._joined = not self._ray.is_initialized()
        if self._joined:
            cluster.connect(address, cluster.own_modules())
        self.cpus = int(self._ray.cluster_resources().get("CPU", 0))
        self._actors: dict[int, Any] = {}
        self._is_busy = False

    def shared(self, value: Any) -> Any:
        """Returns a reference, through which all actors get one copy of `value`."""
        return self._ray.put(value)

    def ask(self, method: str, arguments: Callable[[int], tuple[Any, ...]], inputs: Sequence[Any]) -> list[Any]:
        """Calls a method of each slot's actor on its input. `arguments(slot)` builds a new actor's arguments."""
        ray, count = self._ray, len(inputs)
        results: dict[int, Any] = {}
        pending: dict[Any, tuple[int, int, float]] = {}

        def request(slot: int, losses: int) -> None:
            if slot not in self._actors:
                self._actors[slot] = self._remote.remote(*arguments(slot))
            answer = getattr(self._actors[slot], method).remote(inputs[slot])
            pending[answer] = slot, losses, time.monotonic() + self._timeout

        self._is_busy = True
        for slot in range(count):
            request(slot, 0)
        while pending:
            oldest = next(iter(pending))
            ready, _ = ray.wait(list(pending), timeout=max(pending[oldest][2] - time.monotonic(), 0))
            answer = ready[0] if ready else oldest
            slot, losses, _ = pending.pop(answer)
            try:
                results[slot] = ray.get(answer, timeout=self._timeout if ready else 0)
            except ray.exceptions.RayError as error:
                self._give_up(slot, losses + 1, error)
                request(slot, losses + 1)
        self._is_busy = False
        return [results[slot] for slot in range(count)]

    def close(self) -> None:
        """Lets the actors close their environments, and then kills them."""
        try:
            if closing := [actor.close.remote() for actor in self._actors.values()]:
                timeout = _SECONDS_TO_EXIT if self._is_busy else self._timeout
                self._ray.wait(closing, num_returns=len(closing), timeout=timeout)
                if not self._is_busy:  # Otherwise a failure is on its way to the user already.
                    self._ray.get(closing, timeout=_SECONDS_TO_EXIT)
        except self._ray.exceptions.RayError as error:
            _LOG.warning("Warning: the environment did not close. %s", getattr(error, "cause", error))
        finally:
            while self._actors:
                self._ray.kill(self._actors.popitem()[1])
            if self._joined:
                self._joined = False
                self._ray.shutdown()

    def _give_up(self, slot: int, losses: int, error: Any) -> None:
        """Kills a lost actor and empties its slot. Raises if the user's code failed, or after too many losses."""
        kinds = self._ray.exceptions
        if isinstance(error, kinds.RayTaskError) and not isinstance(error.cause, kinds.RayError):
            raise error.cause from None
        reason = (
            f"No answer within `RayDriver.timeout`, {self._timeout:g} s." if isinstance(error, TimeoutError) else error
        )
        if losses >= _MOST_LOSSES_IN_A_ROW:
            raise environments.WorkerError(f"Collector {slot} was lost {losses} times in a row. {reason}") from None
        _LOG.warning("Warning: collector %d was lost, and a new one takes over. %s", slot, str(reason).splitlines()[0])
        with contextlib.suppress(kinds.RayError):
            self._ray.kill(self._actors.pop(slot))


def _actor_options(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Hides the GPUs from an actor that asked for none, since TensorFlow would claim all their memory."""
    options: dict[str, Any] = {**_PLACEMENT, **chosen}
    if not options.get("num_gpus"):
        runtime = dict(options.get("runtime_env") or {})
        options["runtime_env"] = runtime | {"env_vars": {"CUDA_VISIBLE_DEVICES": "-1", **runtime.get("env_vars", {})}}
    return options


def _joined(parts: Sequence[np.ndarray], tasks: int) -> np.ndarray:
    """Joins arrays that each have a block of rows for each task, so that each task's rows stay together."""
    blocks = [np.split(part, tasks) for part in parts]
    return np.concatenate([own[task] for task in range(tasks) for own in blocks])
