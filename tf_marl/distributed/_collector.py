"""What runs in a Ray actor."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import gin
import numpy as np
import tree

from tf_marl import compilation, environments
from tf_marl._errors import NonFiniteError, UsageError
from tf_marl.drivers import Driver
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.batching.pickling import LazyPickle, Settings


class Collector:
    """Holds some of the environments and a copy of the policy, which it builds in its first call.

    `history` holds the requests to `steer` that came before it was made.
    """

    def __init__(
        self,
        settings: Settings,
        factories: LazyPickle,
        batch_size: int,
        steps: int,
        seed: int,
        mode: compilation.Mode,
        history: list[LazyPickle],
    ) -> None:
        self._settings, self._factories, self._mode = settings, factories, mode
        self._batch_size, self._steps, self._seed = batch_size, steps, seed
        self._driver: Driver | None = None
        self._history = history

    def collect(self, weights: list[np.ndarray]) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """Returns the leaves of the next rollout, and the driver's `info`."""
        with _plain_errors(), gin.config_scope(self._settings.scope), compilation.mode(self._mode):
            self._driver = self._driver or self._build()
            for variable, value in zip(self._variables, weights, strict=True):
                variable.assign(value, read_value=False)
            return [leaf.numpy() for leaf in tree.flatten(self._driver.run())], self._driver.info()

    def steer(self, request: LazyPickle) -> Any:
        """Runs the environment's `set_attr` or `call`. `request` holds that name, the arguments and the keywords."""
        with _plain_errors(), gin.config_scope(self._settings.scope), compilation.mode(self._mode):
            self._driver = self._driver or self._build()
            return _apply(request, self._driver.env)

    def close(self) -> None:
        with _plain_errors():
            if self._driver:
                self._driver.env.close()

    def _build(self) -> Driver:
        self._settings.apply()
        make_env, make_policy, scripts, costs = self._factories.open()
        env = environments.load(with_files(make_env, _received), self._batch_size, costs=costs)
        if scripts:
            cast(Adapted, env).script(scripts)
        for request in self._history:
            _apply(request, env)
        policy = make_policy(env.team)
        self._variables = policy.variables
        return Driver(env, policy, self._steps, self._seed)


def _apply(request: LazyPickle, env: environments.Environment) -> Any:
    method, args, kwargs = request.open()
    return getattr(env, method)(*args, **kwargs)


def with_files(make_env: Any, rewrite: Callable[[str], str]) -> Any:
    """Applies `rewrite` to the environment's name, or to those in a dict of tasks."""
    if isinstance(make_env, Mapping):
        return {task: with_files(own, rewrite) for task, own in make_env.items()}
    return rewrite(make_env) if isinstance(make_env, str) else make_env


def _received(name: str) -> str:
    """Finds the file of "file.py:callable" among the learner's modules, which Ray has put on `sys.path`."""
    file, _, attributes = name.rpartition(":")
    paths = (Path(folder, file) for folder in sys.path if file.endswith(".py"))
    return next((f"{path}:{attributes}" for path in paths if path.is_file()), name)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Turns exceptions into text, since the user's own classes, and those that gin makes, may not pickle."""
    try:
        yield
    except (UsageError, NonFiniteError) as error:
        raise (UsageError if isinstance(error, UsageError) else NonFiniteError)(str(error)) from None
    except Exception:
        raise environments.WorkerError(f"A collector failed.\n{traceback.format_exc()}") from None
