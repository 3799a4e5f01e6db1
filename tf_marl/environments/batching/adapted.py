"""The `PythonEnvironment` that presents the arrays that the copies write."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from tf_marl._errors import UsageError, require_count
from tf_marl.environments._environment import PythonEnvironment
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.info import MOST_KEYS, require_costs
from tf_marl.environments.apis.layers import for_each_copy
from tf_marl.environments.batching.arrays import allocate
from tf_marl.environments.batching.copies import LocalCopies, Placement, StepReport
from tf_marl.environments.batching.env_copy import Schedule
from tf_marl.environments.batching.inspector import Inspector
from tf_marl.environments.batching.team_specs import team_of_layouts
from tf_marl.environments.batching.workers import Workers
from tf_marl.environments.spaces.leaves import at_path, mapped
from tf_marl.environments.spaces.stacks import is_shifted, is_start
from tf_marl.environments.survey.layout import Layout
from tf_marl.nest_utils import Nest, path_name
from tf_marl.trajectories import StepType, TimeStep

Ended = list[tuple[int, Mapping[str, float]]]

_ALL_INSPECTED = 64
_INSPECTED_EVERY = 61  # A prime, so that it meets every step of an episode in time.


class Adapted(PythonEnvironment):
    """Copies of a PettingZoo or Gymnasium environment, or of each task in `layouts`.

    Args:
      on_note: Gets each note and fault once, with its kind.

    Attributes:
      live: The time step that the copies write into.
      unfinished: bool `[batch]`: whether the `max_steps` of `start_episodes` ended the row's latest episode.
      random_play: What the agents earned in the survey of each task.
      scripts: What `script` was last given.
      is_sequential: Whether an episode depends on those before it, in any task.
      is_replayed: Whether its frames may go into a replay buffer, which relies on stacked images staying stacks.
      time_limit: `Adapter.time_limit`.
      lanes: The rows of each part of the batch that `start` can step on its own.
    """

    def __init__(
        self,
        copies: LocalCopies | Workers,
        memory: Callable[[int], Any],
        layouts: Mapping[Any, Layout],
        batch_size: int,
        on_note: Callable[[str, str], None],
        adapter: Adapter,
    ) -> None:
        layout = next(iter(layouts.values()))
        unit = len(layouts) * int(np.lcm.reduce([task.width for task in layouts.values()]))
        super().__init__(
            team_of_layouts(list(layouts.values()), () if None in layouts else tuple(layouts)),
            -(-batch_size // unit) * unit,
        )
        self._cost_keys = layout.costs
        require_costs(layout.costs, {key for task in layouts.values() for key in task.numbers})
        block = self.batch_size // len(layouts)
        self._arrays = allocate(layout, self.batch_size, memory)
        self._action_arrays = actions = self._arrays.pop("action")
        self.unfinished = self._arrays.pop("unfinished")
        if self.team.tasks:
            self._arrays["observation"]["task_id"] = np.arange(self.batch_size, dtype=np.int32) // block
        self.live = TimeStep(**self._arrays)
        leaves = tree.flatten_with_path({name: group[0].action for name, group in layout.groups.items()})
        self._actions = [(path, at_path(actions, path), *leaf.bounds) for path, leaf in leaves]
        self._copies, self._started = copies, False
        placements = [
            Placement(task, row)
            for index, task in enumerate(layouts)
            for row in range(index * block, (index + 1) * block, layouts[task].width)
        ]
        copies.build(layouts, self.batch_size, placements)
        rows = [np.array([x.row + at for x in lane for at in range(layouts[x.task].width)]) for lane in copies.lanes]
        self.lanes: Sequence[np.ndarray | slice] = rows if len(rows) > 1 else [slice(None)]
        self._layouts, self._placements = layouts, placements
        self.random_play = [task.random_play for task in layouts.values()]
        self.scripts: Mapping[str, Callable[[Any, Any], Any]] = {}
        self._unfold = None if self.team.tasks else layout.game_tree
        self._running, self._stacks = 0, layout.stacks
        self.inspector = Inspector(self.team, self.batch_size, list(layouts.values()))
        self._on_note, self._steps, self._strict = on_note, 0, adapter.strict
        self._late_success_keys = () if layout.reports_success else adapter._success_keys
        self.is_sequential = any(task.convention.seeding.sequential for task in layouts.values())
        self.is_replayed, self.time_limit = True, adapter.time_limit
        self._numbers: dict[str, np.ndarray] = {}
        self._number_keys = set(layout.costs)
        for task in layouts.values():
            self._take([StepReport(task.notes, {})])

    def reset(self, seed: int) -> TimeStep:
        require_count(-(2**63), seed=seed)
        self._require_no_faults(for_training=True)
        self._take(self._copies.reset(int(seed)))
        self._started = True
        return self._time_step()

    def start_episodes(self, seed: int, episodes: int, max_steps: int) -> tuple[TimeStep, list[list[int]]]:
        """Starts exactly `episodes` episodes of each task, in place of the endless play that `reset` starts.

        Each depends only on `seed` and its own number, and so neither on the copy that plays it nor on earlier actions.
        A row that has no episode to play returns LAST, and takes no step.

        Returns:
          The first time step, and for each row the numbers of the episodes that it will play, in order.
        """
        self._require_no_faults(for_training=False)
        schedules: dict[Any, Schedule] = {}
        numbers = [list[int]() for _ in range(self.batch_size)]
        for index, (task, layout) in enumerate(self._layouts.items()):
            seeding, rows = layout.convention.seeding, [x.row for x in self._placements if x.task == task]
            # The copies in a vector environment would all stand at the same place of a sequence.
            width = 1 if seeding.sequential else layout.width
            shares = np.array_split(np.arange(-(-episodes // width)), len(rows) if seeding.skippable else 1)
            for row, share in itertools.zip_longest(rows, shares, fillvalue=np.arange(0)):
                rounds = [(number, min(width, episodes - number * width)) for number in share.tolist()]
                schedules[row] = Schedule((index, seed), rounds, max_steps)
                for number, count in rounds:
                    for at in range(count):
                        numbers[row + at].append(number * width + at)
        self._take(self._copies.follow(schedules))
        self._started = True
        return self._time_step(), numbers

    def step(self, action: dict[str, Nest]) -> TimeStep:
        self._require_started()
        for path, target, low, high in self._actions:
            try:
                value = np.asarray(at_path(action, path))
            except (LookupError, TypeError):
                raise UsageError(f"{path_name('action', path)} is missing.") from None
            if value.shape != target.shape:
                raise UsageError(
                    f"{path_name('action', path)}: expected shape {list(target.shape)}, got {list(value.shape)}"
                )
            target[...] = np.minimum(np.maximum(value, low), high)
        self._take(self._copies.step())
        return self._time_step()

    def info(self) -> dict[str, np.ndarray]:
        return self._numbers

    @property
    def is_busy(self) -> bool:
        return self._running > 0

    def start(self, lane: int, action: Sequence[np.ndarray]) -> None:
        """Starts a step of one lane, a block of rows that step together, with its rows of the action's leaves."""
        self._require_started()
        rows = self.lanes[lane]
        for value, (_, target, low, high) in zip(action, self._actions, strict=True):
            target[rows] = np.minimum(np.maximum(value[rows], low), high)
        self._copies.start(lane)
        self._running += 1

    def finished(self) -> list[tuple[int, Ended]]:
        """Waits for one or more of the started lanes. Returns each with the `info` numbers of its rows that ended."""
        running, self._running = self._running, 0  # After a failure none is at work.
        answers = self._copies.finished()
        self._running = running - len(answers)
        return [(lane, self._log_notes(report)) for lane, report in answers]

    def settle(self) -> None:
        while self._running:
            self.finished()

    def wants_inspection(self) -> bool:
        """Counts a time step, and returns whether it is among those that are inspected."""
        self._steps += 1
        return self._steps <= _ALL_INSPECTED or self._steps % _INSPECTED_EVERY == 1

    def inspect(self, time_step: TimeStep) -> None:
        """Looks for every kind of fault in one time step."""
        for place, text, spoils in self.inspector.faults(time_step):
            (self._refuse if spoils else self._on_note)(place, text)

    def verify(self, frames: TimeStep) -> None:
        """Refuses `[batch, time]` frames that would spoil what is learned from them."""
        for place, text, _ in self.inspector.spoiling(frames):
            self._refuse(place, text)
        starts = frames.step_type[:, 1:, None] == StepType.FIRST
        for (group, *path), stack in self._stacks.items() if self.is_replayed else ():
            fields = frames.observation["groups"][group]
            images, alive = at_path(fields["observation"], tuple(path)), fields["alive"][:, 1:]
            shifted = is_shifted(stack, images[:, 1:], images[:, :-1]).all(tuple(range(3, images.ndim)))
            if np.any(alive & ~starts & ~shifted) or not is_start(stack, images[:, 1:][alive & starts]).all():
                self._refuse(
                    "stack",
                    f"The {path_name('observation', path)} of {group!r} was a stack of the latest {stack.frames} "
                    "frames at first, but not always. Replay would rebuild it wrongly, so set "
                    "`Adapter.find_stacks = False`.",
                )

    def set_attr(self, name: str, value: Any) -> None:
        self._by_row(self._copies.set_attr(name, for_each_copy(name, value, self.batch_size)))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return self._by_row(self._copies.call(name, (args, kwargs)))

    def _by_row(self, results: Mapping[int, tuple[Any, ...] | UsageError]) -> tuple[Any, ...]:
        joined: list[Any] = []
        for _, result in sorted(results.items()):
            if isinstance(result, UsageError):
                raise result
            joined += result
        return tuple(joined)

    def _require_no_faults(self, for_training: bool) -> None:
        for task, layout in self._layouts.items():
            if faults := [*layout.faults, *(layout.training_faults if for_training else ())]:
                raise UsageError(("" if task is None else f"Task {task!r}: ") + faults[0])

    def _refuse(self, kind: str, text: str) -> None:
        if self._strict:
            raise UsageError(text)
        self._on_note(kind, text)

    def reported(self, numbers: Mapping[str, float]) -> Iterator[tuple[str, float]]:
        """Yields the `info` numbers of an episode that are reported, which are those of the first `MOST_KEYS` keys."""
        for key, number in numbers.items():
            if key in self._late_success_keys:
                self._on_note(
                    "late success",
                    f"`info` had no {key!r} in the first steps of random play, so it is reported as `info/{key}`. "
                    "`Adapter.success = True` reports it as `success`.",
                )
            if key in self._number_keys or len(self._number_keys) < MOST_KEYS:
                self._number_keys.add(key)
                yield key, number
            else:
                self._on_note("keys", f"Only the first {MOST_KEYS} numbers in `info` are reported. Set `Adapter.info`.")

    def ask(self, function: Callable[[Any, Any], Any]) -> dict[str, Nest]:
        """Returns the action for `step` in which each agent that acts does `function(agent, observation)`.

        Both are in the environment's own terms. The other agents get the action that is nearest to zero.
        """
        for _, target, low, high in self._actions:
            target[...] = np.clip(0, low, high)
        self._copies.ask(function)
        return mapped(np.ndarray.copy, self._action_arrays)

    def numbers_so_far(self) -> list[dict[str, float]]:
        """Returns the `info` numbers of each copy's present episode. The copies must be in this process."""
        assert isinstance(self._copies, LocalCopies)
        return [dict(self.reported(numbers)) for numbers in self._copies.numbers_so_far()]

    def script(self, functions: Mapping[str, Callable[[Any, Any], Any]]) -> None:
        """Makes each of these agents do `function(agent, observation)` from now on, whatever action it is given."""
        if functions or self.scripts:
            self._copies.script(functions)
        self.scripts = functions

    def _game_tree(self) -> Any:
        return self._unfold and self._unfold()

    def render(self) -> np.ndarray | None:
        return self._copies.render()

    def close(self) -> None:
        self._started = False
        self._copies.close()

    def __deepcopy__(self, memo: Any) -> Any:
        raise UsageError("This environment is already loaded, and cannot be copied. Give the callable that made it.")

    def _require_started(self) -> None:
        if not self._started:
            raise UsageError("Call `reset` before `step`, and do not step an environment that is closed.")

    def _time_step(self) -> TimeStep:
        time_step = TimeStep(**mapped(np.ndarray.copy, self._arrays))
        if self.wants_inspection():
            self.inspect(time_step)
        return time_step

    def _log_notes(self, reports: Sequence[StepReport]) -> Ended:
        for report in reports:
            for kind, note in report.notes.items():
                self._on_note(kind, note)
        return [item for report in reports for item in report.numbers.items()]

    def _take(self, reports: Sequence[StepReport]) -> None:
        self._numbers = {}
        # By row, so that the result does not depend on which worker answered first.
        for row, numbers in sorted(self._log_notes(reports)):
            for key, number in self.reported(numbers):
                self._numbers.setdefault(key, np.full(self.batch_size, np.nan))[row] = number
