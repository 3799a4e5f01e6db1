"""Which algorithms can take which actions."""

from collections.abc import Mapping

from tf_marl._errors import UsageError
from tf_marl.distributions import ActionSpace
from tf_marl.teams import Team

MOST_COMBINATIONS = 4096
# By whether they take discrete actions, and continuous ones.
_ALGORITHMS = {
    (True, False): "qmix, vdn, iql, pqn, had3qn, coma",
    (False, True): "hatd3, haddpg, matd3, maddpg",
    (True, True): "sac, hasac",
}
_TAKE_ANY = "happo, haa2c, hatrpo, mat, mappo and ippo"


def require_actions(team: Team, algorithm: str, *, discrete: bool = True, continuous: bool = True) -> None:
    """Refuses the kinds of action that an algorithm cannot take, and names the algorithms that can."""
    spaces = {group.agents[0]: ActionSpace(group.action) for group in team.groups.values()}
    if problem := _problem(spaces, discrete, continuous):
        able = [names for kinds, names in _ALGORITHMS.items() if not _problem(spaces, *kinds)]
        raise UsageError(f"{algorithm} {problem}. These can take the team's actions: {', '.join([*able, _TAKE_ANY])}.")


def _problem(spaces: Mapping[str, ActionSpace], discrete: bool, continuous: bool) -> str | None:
    for agent, space in spaces.items():
        if space.reals and not continuous:
            return f"needs discrete actions, but {agent!r} has continuous ones"
        if len(space.choices) and not discrete:
            return f"needs continuous actions, but {agent!r} has discrete ones"
        if not space.bounded:
            return f"needs finite bounds on continuous actions, but {agent!r} has none"
        if space.combination_count > MOST_COMBINATIONS:
            count = f"{MOST_COMBINATIONS:,} combinations of an agent's choices"
            return f"values at most {count}, but {agent!r} has {space.combination_count:,}"
    return None
