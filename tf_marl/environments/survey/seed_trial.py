"""Finds an environment's `Seeding`, by playing the starts of some episodes with seeds and without."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tree

from tf_marl.environments.apis.base import Api
from tf_marl.environments.apis.info import as_number, entries
from tf_marl.environments.apis.seeding import Seeding, generators, parts
from tf_marl.environments.survey.normalizers import own_normalizer

Episode = dict[tuple[Any, ...], np.ndarray]
"""The numbers that one episode showed, by name. A name starts with one of the following kinds."""

_PLAY, _INFO, _ATTRIBUTE, _GENERATOR = range(4)
_FEW_STEPS = 4
_SLOW_SECONDS = 0.5
_LARGEST_ATTRIBUTE = 1000
_EVIDENCE = 3  # The episodes that must stand out before chance is ruled out.


class SeedTrial:
    """Compares episodes that get the same actions.

    Args:
      api: The environment, which the trial closes.
      open_new: Makes another. Only an environment that its seed does not determine needs any.
      progress: Called after each step.

    Attributes:
      normalizer: The running statistics that keep a seed from repeating its episode, if `run` found any.
    """

    def __init__(self, api: Api, open_new: Callable[[], Api], progress: Callable[[], None]) -> None:
        self._api, self._open_new, self._progress = api, open_new, progress
        self._seeding = Seeding()
        self.normalizer: str | None = None
        self._episodes, self._many_steps = 8, 200

    def run(self) -> Seeding:
        """Returns what the environment needs. An exception in it is left for the real run, which reports it in full."""
        with contextlib.suppress(Exception, SystemExit):
            with contextlib.closing(self._api.env):
                is_determined = self._try_seeds()
            if not is_determined:
                self._try_new_environments()
        return self._seeding

    def _try_seeds(self) -> bool:
        """Fills in what one environment can show. Returns whether a seed determines the episode that it starts."""
        api, seeded = self._api, self._seeded_episodes()
        if not _same(*seeded[:2]):
            starts = [{name[1]: x for name, x in own.items() if name[0] == _ATTRIBUTE} for own in seeded]
            self.normalizer = own_normalizer((starts[0], starts[1]), (starts[-1], _numbers(_attributes(api.env))))
            return False
        unseeded = [1, *[None] * self._episodes]
        try:
            first = self._play(api, unseeded)
        except (TypeError, ValueError, AssertionError):  # Such as `seed + 1` on None.
            self._found(each_episode=True)
            return True
        later = self._after_a_whole_episode(api)
        again = self._play(api, unseeded)
        if not _same(first[0], again[0]):
            return False
        stable = [name for name in seeded[0] if name[0] != _INFO and _agree(seeded[0], seeded[1], name)]
        forgets = any(
            not _same(one, other) or not all(_agree(one, other, name) for name in stable)
            for one, other in zip(first[1:], again[1:], strict=True)
        )
        if forgets and not all(map(_same, seeded[1:], self._play(api, range(1, len(seeded))))):
            return False
        if self._seed_rewinds(seeded, [*first[1:], *later]):
            self._found(sequential=True, skippable=self._is_skippable(lambda: contextlib.nullcontext(api)))
        else:
            self._found(each_episode=forgets)
        return True

    def _seeded_episodes(self) -> list[Episode]:
        """Plays the seeds 1, 1, 2, 3, ..., after finding out whether the environment's generators need them too."""
        seeded, start = self._play(self._api, [1]), time.monotonic()
        seeded += self._play(self._api, [1, 2])
        if time.monotonic() - start > 2 * _SLOW_SECONDS:
            self._episodes, self._many_steps = _EVIDENCE, 20
        names = [name for name in seeded[2] if name[0] == _GENERATOR]
        if any(not _agree(seeded[0], seeded[1], name) or _agree(seeded[1], seeded[2], name) for name in names):
            self._found(own_generators=True)
            seeded = self._play(self._api, [1, 1, 2])
        return seeded + self._play(self._api, range(3, self._episodes + 1))

    def _after_a_whole_episode(self, api: Api) -> list[Episode]:
        """Plays a whole episode, and returns the starts of the next ones.

        Some environments move to their next data only when an episode is played to its end.
        """
        self._episode(api, None, self._many_steps)
        return self._play(api, [None] * _EVIDENCE)

    def _seed_rewinds(self, seeded: list[Episode], unseeded: list[Episode]) -> bool:
        """Returns whether a seed rewinds the environment to the start of a sequence of episodes.

        It does if episodes without a seed show what none with a seed does, in the same order after any first seed.
        """
        unusual = _unusual(seeded, unseeded)
        if not any(np.any(flags.sum(0) >= _EVIDENCE) for flags in unusual.values()):
            return False
        others = self._play(self._api, [2, *[None] * self._episodes])[1:] + self._after_a_whole_episode(self._api)
        return any(
            np.any((flags.sum(0) >= _EVIDENCE) & (flags == unusual[name]).all(0))
            for name, flags in _unusual(seeded, others).items()
            if name in unusual
        )

    def _try_new_environments(self) -> None:
        """Finds out whether every new environment repeats one sequence, or has randomness that no seed controls."""

        def sequence(seed: int) -> list[Episode]:
            with self._new() as api:
                return self._play(api, [seed, *[None] * self._episodes]) + self._after_a_whole_episode(api)

        first, again = sequence(1), sequence(1)
        if all(map(_same, first, again)) or _share_a_sequence(first, sequence(2)):
            self._found(sequential=True, rewinds=False, skippable=self._is_skippable(self._new))
        else:
            self._found(each_episode=_same(first[0], again[0]))

    def _is_skippable(self, opened: Callable[[], contextlib.AbstractContextManager[Api]]) -> bool:
        """Returns whether an episode that is only started leads to the same next one as an episode that is played."""
        reached, has_restarted = [], False
        for steps in self._many_steps, 0:
            with opened() as api:
                self._episode(api, 1, steps)
                if has_restarted:  # As the episode that was played did.
                    api.start(None)
                has_restarted = api.has_restarted
                reached.append(self._episode(api, None, _FEW_STEPS, generator_seed=2))
        return _same(*reached)

    @contextlib.contextmanager
    def _new(self) -> Iterator[Api]:
        api = self._open_new()
        with contextlib.closing(api.env):
            yield api

    def _found(self, **facts: bool) -> None:
        self._seeding = self._seeding._replace(**facts)

    def _play(self, api: Api, seeds: Sequence[int | None]) -> list[Episode]:
        return [self._episode(api, seed, _FEW_STEPS) for seed in seeds]

    def _episode(self, api: Api, seed: int | None, steps: int, generator_seed: int | None = None) -> Episode:
        """Plays up to `steps` steps, and records the first few of the first copy."""
        api.seeding, api.rng, api.restarts_rows = self._seeding, np.random.default_rng(0), False
        # As large as a run's seeds, since an environment may use its seed as an index.
        frames = api.start(seed and int(np.random.default_rng(seed).integers(2**30)), generator_seed)
        found: dict[Any, Any] = {(_ATTRIBUTE, path): x for path, x in _attributes(api.env).items()}
        found |= {(_GENERATOR, path): copy.deepcopy(x).random() for path, x in generators(api.env).items()}
        episode = _numbers(found)
        for step in range(steps + 1):
            self._progress()
            if step <= _FEW_STEPS:
                frame = frames[0]
                shown = {**frame.observations}, {**frame.rewards}, frame.team_reward, frame.is_last
                found = {(_PLAY, step, *path): x for path, x in tree.flatten_with_path(shown)}
                episode |= _numbers(found | {(_INFO, step, key): as_number(x) for key, x in entries(api, frame)})
            if step == steps or frames[0].is_last:
                break
            frames = api.step([None if frame.is_last else api.random_actions(frame) for frame in frames])
        return episode


def _attributes(env: Any) -> dict[str, Any]:
    return {path: x for path, x in parts(env) if not isinstance(x, np.ndarray) or x.size <= _LARGEST_ATTRIBUTE}


def _numbers(values: dict[Any, Any]) -> dict[Any, np.ndarray]:
    """Copies the values that are numbers, or arrays of them."""
    arrays = {name: np.array(x) for name, x in values.items() if isinstance(x, int | float | np.generic | np.ndarray)}
    return {name: x for name, x in arrays.items() if x.dtype.kind in "biuf"}


def _agree(one: Episode, other: Episode, name: tuple[Any, ...]) -> bool:
    if name not in one or name not in other:
        return name not in one and name not in other
    x, y = one[name], other[name]
    return x.shape == y.shape and (x.tobytes() == y.tobytes() or np.allclose(x, y, 1e-7, 1e-6, equal_nan=True))


def _same(one: Episode, other: Episode) -> bool:
    """Returns whether two episodes had the same observations, rewards and endings."""
    return all(_agree(one, other, name) for name in one | other if name[0] == _PLAY)


def _stacked(episodes: list[Episode]) -> Iterator[tuple[tuple[Any, ...], np.ndarray]]:
    """Yields, as `[episodes, ...]`, each number that all the episodes showed and that is not the same in all."""
    for name, first in episodes[0].items():
        values: list[Any] = [episode.get(name) for episode in episodes]
        if all(x is not None and x.shape == first.shape for x in values) and len({x.tobytes() for x in values}) > 1:
            yield name, np.array(values, float)


def _unusual(seeded: list[Episode], unseeded: list[Episode]) -> Episode:
    """Flags the numbers of each unseeded episode that lie far outside the range of the seeded ones."""
    flags = {}
    for name, values in _stacked(seeded + unseeded):
        low, high, rest = values[: len(seeded)].min(0), values[: len(seeded)].max(0), values[len(seeded) :]
        with np.errstate(invalid="ignore"):  # An attribute may be infinite.
            flags[name] = (rest < low - (high - low)) | (rest > high + (high - low))
    return flags


def _share_a_sequence(one: list[Episode], other: list[Episode]) -> bool:
    """Returns whether some number that the environment returns changes often, and alike in both lists."""
    for name, values in _stacked(one + other):
        first, second = np.split(values, 2)
        changes = (first[1:] != first[:-1]).sum(0)
        if name[0] in (_PLAY, _INFO) and np.any((changes >= _EVIDENCE) & (first == second).all(0)):
            return True
    return False
