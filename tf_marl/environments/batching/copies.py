"""The part of a batch that one process steps."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_marl.environments.apis.base import Api
from tf_marl.environments.apis.detection import open_api
from tf_marl.environments.batching.arrays import allocate
from tf_marl.environments.batching.pickling import LazyPickle
from tf_marl.environments.batching.row_writer import RowWriter
from tf_marl.environments.batching.sharing import Simulators
from tf_marl.environments.making.factory import Factory
from tf_marl.environments.making.user_errors import blamed, is_own
from tf_marl.environments.survey.layout import Layout, survey


class Placement(NamedTuple):
    """One environment object: its task, and the first of its rows in the batch."""

    task: str | None
    row: int


class StepReport(NamedTuple):
    """What a reset or a step gave beside the arrays: notes by their kind, and the numbers of the rows that ended."""

    notes: Mapping[str, str]
    numbers: Mapping[int, Mapping[str, float]]


class LocalCopies:
    """Makes and steps environments, and writes what they return into the batch's arrays.

    Args:
      factory: Makes the environments.
      memory: Returns the buffer of the arrays, given its size.
      progress: Called between the parts of a long job, to show that it does not hang.

    Attributes:
      lanes: The parts that `start` can step on their own. In one process there is just one.
    """

    def __init__(self, factory: Factory, memory: Callable[[int], Any], progress: Callable[[], None] = lambda: None):
        self._factory, self._memory, self._progress = factory, memory, progress
        self._copies: list[tuple[int, Api, list[RowWriter]]] = []
        self._open = contextlib.ExitStack()
        self._notes: dict[str, str] = {}
        self._told = 0
        self.lanes: list[Sequence[Placement]] = []

    def survey(self) -> dict[str | None, Layout | None]:
        """The layout of each task, or `None` for one that needs no adapter."""
        layouts: dict[str | None, Layout | None] = {}
        for task, env in self._factory.first_copies():
            self._progress()
            with blamed("The environment" if task is None else f"Task {task!r}"):
                layouts[task] = None if is_own(env) else survey(env, self._factory.adapter, self._progress)
                if is_own(env, "PythonEnvironment"):
                    env.close()
        return layouts

    def build(self, layouts: Mapping[str | None, Layout], batch_size: int, placements: Sequence[Placement]) -> None:
        arrays = allocate(next(iter(layouts.values())), batch_size, self._memory)
        simulators, self.lanes = Simulators(), [placements]
        for task, row in placements:
            env, layout = self._factory.make(task), layouts[task]
            simulators.claim(env)
            self._open.enter_context(contextlib.closing(env))
            api = open_api(env, self._factory.adapter, layout.convention)
            api.notes = self._notes
            self._copies.append((row, api, [RowWriter(api, layout, arrays, row + at) for at in range(api.width)]))
            self._progress()

    def reset(self, seed: int) -> list[StepReport]:
        for row, api, writers in self._copies:
            for writer, frame in zip(writers, api.reset([row, seed % 2**64]), strict=True):
                writer.abandon()
                writer.record(frame)
        return self._report({})

    def step(self, part: int = 0, parts: int = 1) -> list[StepReport]:
        numbers = {}
        for row, api, writers in self._copies[part::parts]:
            frames = api.step([writer.actions() for writer in writers])
            for at, writer in enumerate(writers):
                if writer.record(frames[at]) and (result := writer.numbers.result()):
                    numbers[row + at] = result
        return self._report(numbers)

    def start(self, lane: int) -> None:
        """The step waits for `finished`, since nothing else runs meanwhile."""

    def finished(self) -> list[tuple[int, list[StepReport]]]:
        return [(0, self.step())]

    def ask(self, function: Callable[[Any, Any], Any]) -> None:
        for _, _, writers in self._copies:
            for writer in writers:
                writer.ask(function)

    def script(self, functions: Any) -> None:
        functions = functions.open() if isinstance(functions, LazyPickle) else functions
        for _, api, writers in self._copies:
            for writer in writers:
                writer.scripts = {key: functions[x.name] for key, x in api.agents.items() if x.name in functions}

    def _report(self, numbers: Mapping[int, Mapping[str, float]]) -> list[StepReport]:
        notes = self._notes if len(self._notes) > self._told else {}
        self._told = len(self._notes)
        return [StepReport(notes, numbers)] if notes or numbers else []

    def render(self) -> np.ndarray | None:
        return self._copies[0][1].render()

    def close(self) -> None:
        self._open.close()
