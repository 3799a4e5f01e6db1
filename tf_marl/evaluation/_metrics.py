"""What is measured of an episode, and the names under which it is reported."""

from collections.abc import Mapping

import numpy as np

from tf_marl.teams import Team

TEAM_SUM, AGENT_MEAN, LENGTH, SUCCESS = "return_team_sum", "return_agent_mean", "episode_length", "success"
GROUP_SUM = "return_group_sum"


def measures(team: Team, group_returns: np.ndarray, length: np.ndarray, success: np.ndarray) -> dict[str, np.ndarray]:
    """Each measure by name, from `[..., groups]` returns and `[...]` lengths and successes."""
    total = group_returns.sum(axis=-1)
    named = {TEAM_SUM: total, AGENT_MEAN: total / len(team.agents), LENGTH: length}
    if team.reports_success:
        named[SUCCESS] = success
    if len(team.groups) > 1:
        named |= {f"{GROUP_SUM}/{name}": group_returns[..., index] for index, name in enumerate(team.groups)}
    return named


def flat_metrics(by_task: Mapping[str, np.ndarray], tasks: list[str]) -> dict[str, float]:
    """The means over tasks, and each named task's return and success, from each measure's mean in each task."""
    metrics = {name: float(values.mean()) for name, values in by_task.items()}
    for name in TEAM_SUM, SUCCESS:
        if name in by_task:
            metrics |= {f"{name}/{task}": float(by_task[name][index]) for index, task in enumerate(tasks)}
    return metrics
