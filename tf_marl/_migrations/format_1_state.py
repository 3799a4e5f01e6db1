"""Maps the names that variables had in checkpoints of format 1 to where each class now holds them.

The names on the left are on users' disks, and never change. The right follows the code.
"""

import sys
from collections.abc import Callable
from typing import Any

import tree


def _driver(driver: Any) -> dict[str, Any]:
    cells = [driver._seeds._seed, *tree.flatten(driver._world)]
    return {"_state": [driver._seeds.counter, *(cell.stored for cell in cells)]}


def _learners(learners: Any) -> dict[str, Any]:
    return {"_networks": learners.networks, "_updaters": learners._updaters, "_banked_states": learners._stacked_states}


def _team_agent(agent: Any) -> dict[str, Any]:
    state = {"_actors": agent.actors.policy, "_seeds": agent.seeds, "_learners": _learners(agent.actors)}
    return state | ({"_reward_moments": agent.windows.reward_moments} if hasattr(agent, "windows") else {})


def _actor_critic(agent: Any) -> dict[str, Any]:
    return {"_target_critic": agent.q.target, "_critic_updater": agent.q.optimizer}


# Each class is named as it is imported today, below `tf_marl`.
_BY_CLASS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "agents.Agent": lambda agent: {
        "_policy": agent.policy,
        "_collect_policy": agent.collect_policy,
        "_train_step_counter": agent.train_step_counter,
    },
    "agents.Coma": lambda agent: {
        "_target": agent.target_critic,
        "_return_moments": agent.return_moments,
        "_actor_learners": _learners(agent.actors),
        "_critic_learners": _learners(agent.critic_learners),
    },
    "agents.Had3qn": _actor_critic,
    "agents.QLearner": lambda agent: {
        "_trained": {"agents": agent.actors.networks, "hyper": agent.hypernetwork},
        "_targets": {"agents": agent.target_actors, "hyper": agent.target_hypernetwork},
        "_updater": agent.optimizer._updater,
    },
    "agents.Sac": lambda agent: _actor_critic(agent) | {"_temperature_updater": agent.temperature_optimizer},
    "agents.Td3": lambda agent: _actor_critic(agent) | {"_target_actors": agent.target_actors},
    "agents.TeamAgent": _team_agent,
    "agents.VCritic": lambda critic: {
        "_counter": critic.train_step_counter,
        "_seeds": critic.seeds,
        "_learners": _learners(critic._learners),
    },
    "agents._parts._recording._RecordingPolicy": lambda policy: {"_critic": policy.critic},
    "distributed.RayDriver": lambda driver: {"_seeds": driver._seeds},
    "drivers.Driver": _driver,
    "evaluation.EpisodeTracker": lambda tracker: {
        "_running": tracker._running,
        "_ended": tracker._stored_totals,
        "_reported": tracker._reported,
    },
    "networks.TeamNetworks": lambda networks: {"weights": networks.weights, "normalizers": networks.normalizers},
    "optim.Updater": lambda updater: {
        "_combiner_states": updater._combiner_states,
        "_optimizer_state": list(updater._optimizer.named.values()),
    },
    "policies.Policy": lambda policy: {"_seeds": policy._seeds},
    "replay.ReplayBuffer": lambda buffer: {
        "_storage": list(buffer._rings.stored_frames.values()),
        "_written": buffer._rings.stored_written,
        "_newest_step_type": buffer._newest_step_type,
        "_seeds": buffer._seeds,
    },
}


def former_state(module: object) -> dict[str, Any]:
    """Returns a module's variables and submodules by their names in format 1, for each of its classes back then."""
    entries = {_imported_class(name): entry for name, entry in _BY_CLASS.items()}
    state: dict[str, Any] = {}
    for kind in type(module).__mro__:
        if kind in entries:
            state |= entries[kind](module)
    return state


def _imported_class(name: str) -> type | None:
    """Returns a class of `_BY_CLASS`, or `None` if it is not imported yet and so has no instances."""
    home, _, own_name = name.rpartition(".")
    return getattr(sys.modules.get(f"tf_marl.{home}"), own_name, None)
