"""Finds out from their rewards which agents are opponents.

Agents are opposed if one loses what another gains, or if their returns always add up to the same number. The second
test reads only the first episodes: partners that have learned to gather all there is also have a constant sum.
Where a win ends the episode and pays only the winners, the undecided episodes do not count.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_marl._errors import UsageError
from tf_marl._metrics import earned_rewards, returns_so_far
from tf_marl.agents._reward_tests import FEWEST_EPISODES, Evidence, Sample, Wins, are_level, components, party_means
from tf_marl.teams import Team
from tf_marl.trajectories import StepType, Trajectory

_EARLY_EPISODES = 128
# The large rewards that it takes to show opposition. Training looks again and again, and so asks for more.
EVENTS_IN_RANDOM_PLAY, EVENTS_IN_TRAINING = 3, 10

KNOWN_SIDES = contextvars.ContextVar[Sequence[Sequence[str]] | None]("sides", default=None)
IN_SEAT = contextvars.ContextVar[bool]("in seat", default=False)


@contextlib.contextmanager
def known_sides(sides: Sequence[Sequence[str]]) -> Iterator[None]:
    """Makes `Objective.teams = 'auto'` stand for these sides in the block. The caller then watches the rewards."""
    token = KNOWN_SIDES.set(sides)
    try:
        yield
    finally:
        KNOWN_SIDES.reset(token)


@contextlib.contextmanager
def in_seat(has_others: bool) -> Iterator[None]:
    """Tells the agents that are built in the block whether the episode has others, who may play on without them."""
    token = IN_SEAT.set(has_others or IN_SEAT.get())
    try:
        yield
    finally:
        IN_SEAT.reset(token)


class Opposition(NamedTuple):
    """The opposed pairs of agents, and the sides, that the rewards have shown.

    Attributes:
      pairs: bool `[agents, agents]`, who opposes whom.
      sides: The agents of each side. It is empty if nobody is opposed, or if the pairs make no clear sides.
    """

    pairs: np.ndarray
    sides: list[list[str]]


class RewardHistory:
    """Keeps the rewards of recent steps and episodes, and those of the first episodes.

    Attributes:
      is_early: Whether what is added counts among the first episodes. Turn it off for a policy that is trained.
    """

    def __init__(self, team: Team) -> None:
        self.is_early, self._team = True, team
        self._steps, self._episodes, self._changes = (Sample(len(team.agents)) for _ in range(3))
        self._early: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # Returns, tasks, and which are draws.
        self._running, self._wins = np.empty([0, 0]), Wins(len(team.agents))

    @property
    def episodes(self) -> int:
        """The number of early episodes kept so far. They begin once an episode's returns differ between agents."""
        return sum(len(returns) for returns, _, _ in self._early)

    def add_rollout(self, rollout: Trajectory, continues: bool = True) -> None:
        """Takes in `[batch, time]` frames. With `continues`, they follow on from the frames before."""
        step_type, following = np.asarray(rollout.step_type)[:, :-1], np.asarray(rollout.next_step_type)[:, :-1]
        tasks = np.asarray(rollout.observation["task_id"])[:, :-1] if self._team.tasks else 0
        ends = (following == StepType.LAST) & (step_type != StepType.LAST)
        terminates = np.asarray(rollout.discount)[:, :-1] == 0
        self.add(earned_rewards(self._team, rollout), step_type, ends, terminates, tasks, continues)

    def add(
        self,
        rewards: np.ndarray,
        step_type: np.ndarray,
        ends: np.ndarray,
        terminates: np.ndarray,
        tasks: np.ndarray | int = 0,
        continues: bool = False,
    ) -> None:
        """Takes in the `[batch, time, agents]` rewards of moves, and for each move whether and how its episode ends."""
        counted = np.concatenate([rewards, np.ones_like(rewards[..., :1])], axis=-1)  # The last column counts steps.
        if not continues or len(self._running) != len(rewards):
            self._running = np.full(counted[:, 0].shape, np.nan)  # Unknown until an episode starts.
        so_far = returns_so_far(counted, step_type == StepType.FIRST, self._running)
        self._running, is_whole = so_far[:, -1], ends & ~np.isnan(so_far[..., 0])
        returns, lengths = so_far[is_whole, :-1], so_far[is_whole, -1]
        self._wins.add(returns, rewards[is_whole], lengths, terminates[is_whole])
        self._steps.add(rewards[step_type != StepType.LAST])
        self._episodes.add(returns)
        if not self.is_early or self.episodes >= _EARLY_EPISODES:
            return
        self._changes.add(np.diff(rewards, axis=1)[step_type[:, 1:] == StepType.MID])
        is_level = are_level(returns)
        if self._early or not is_level.all():
            self._early.append((returns, np.broadcast_to(tasks, ends.shape)[is_whole], is_level & terminates[is_whole]))

    def is_shared(self) -> bool:
        """Returns whether many steps have been rewarded, and in each all agents got the same."""
        rows = self._steps.rows()
        return len(rows) >= 100 and bool(np.ptp(rows) > 0) and not self._steps.varies_between_agents()

    def opposition(self, events: int) -> Opposition:
        """Returns who is opposed. It takes `events` large rewards to show that one agent loses what another gains."""
        if not (self._steps.varies_between_agents() or self._episodes.varies_between_agents()):
            return Opposition(np.zeros([len(self._team.agents)] * 2, bool), [])
        found = self._shown_by(Evidence(self._steps, self._episodes, self._changes, *self._early_samples(), events))
        wins = None if found.pairs.any() else self._wins.evidence(events)
        return self._shown_by(wins) if wins else found

    def _shown_by(self, evidence: Evidence) -> Opposition:
        allies = evidence.allies()
        for links in allies | evidence.group_mates(self._team), allies:
            party = components(links)
            if (pairs := evidence.opposed(party_means(party))[party][:, party]).any():
                side = components((pairs @ pairs) | links)  # An opponent's opponent is an ally.
                is_clear = side.max() == 1 and not (pairs & (side == side[:, None])).any()
                return Opposition(pairs, self._named(side) if is_clear else [])
        if party.max() > 1 and evidence.has_constant_total(party_means(party)):
            return Opposition(party != party[:, None], self._named(party))
        return Opposition(np.zeros_like(allies), [])

    def _named(self, side: np.ndarray) -> list[list[str]]:
        return [list(itertools.compress(self._team.agents, side == index)) for index in range(side.max() + 1)]

    def _early_samples(self) -> tuple[Sample, Sample]:
        """Returns the first episodes, and the same without a board game's draws, each centred by task."""
        every, decisive = (Sample(len(self._team.agents)) for _ in range(2))
        if self.episodes >= FEWEST_EPISODES:
            returns, tasks, draws = map(np.concatenate, zip(*self._early, strict=True))
            # Where a win pays 1 and a draw 0, only the decisive games have a constant sum.
            has_draws = self._team.takes_turns and 0 < draws.mean() < 1 / 3 and np.ptp(returns[draws]) < 1e-6
            for sample, kept in (every, np.ones_like(draws)), (decisive, ~(draws & has_draws)):
                for task in np.unique(tasks[kept]):
                    own = returns[kept & (tasks == task)]
                    sample.add(own - own.mean(axis=0))
        return every, decisive


class LoopCheck:
    """Checks the experience that an agent gets in a user's own loop, where no run has looked for sides.

    Args:
      team: The agent's.
      is_replayed: Whether the experience is samples from a buffer, and not one rollout after another.
    """

    def __init__(self, team: Team, is_replayed: bool) -> None:
        self._team, self._is_replayed, self._history, self._calls = team, is_replayed, RewardHistory(team), 0

    def __call__(self, experience: Trajectory, updates: int) -> None:
        """Takes in the experience for an agent that has made `updates` so far."""
        self._history.is_early &= bool(self._calls) or not updates
        self._calls += 1
        is_due = self._calls % 64 == 0 or self._calls.bit_count() == 1
        if is_due or not self._is_replayed:
            self._history.add_rollout(experience, continues=not self._is_replayed)
        if is_due:
            require_partners(self._team, *self._history.opposition(EVENTS_IN_TRAINING))


def require_partners(team: Team, pairs: np.ndarray, sides: Sequence[Sequence[str]], more: str = "") -> None:
    """Raises an error if `pairs`, the opposed agents that would learn as one team, has any."""
    if not pairs.any():
        return
    first, second = (team.agents[index] for index in np.argwhere(pairs)[0])
    found = f"`Objective.teams = {list(map(list, sides))}`" if sides else "`Objective.teams` to a list of the sides"
    raise UsageError(
        f"The rewards show that {first!r} and {second!r} are opponents"
        f"{'' if sides else ', but not which side each agent is on'}, and they would learn as one team. For each side "
        f"to learn to win, set {found}, or 'own' for each agent to learn from its own reward. If they are to maximise "
        f"their sum, set `Objective.teams = 'one'`.{more}"
    )
