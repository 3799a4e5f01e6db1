"""OpenSpiel's games, as PettingZoo environments."""

import functools
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces

from tf_marl._errors import UsageError, missing_extra, unknown
from tf_marl.environments.game_tree import GameTree, unfolded

PREFIX = "open_spiel:"


class OpenSpiel(pettingzoo.AECEnv):
    """An OpenSpiel game as an AEC environment.

    `player_0`, `player_1`, ... see their information state, which unlike the observation holds a game's history.

    Where a game has none, they see its observation. Simultaneous moves are made in turn, unseen by the others.
    """

    metadata: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, name: str, **parameters: Any) -> None:
        super().__init__()
        self._game = game = _loaded(name, parameters)
        kind = game.get_type()
        if not (kind.provides_information_state_tensor or kind.provides_observation_tensor):
            raise UsageError(f"OpenSpiel's {name} gives its players no tensor to see.")
        if not game.num_distinct_actions():
            raise UsageError(f"OpenSpiel's {name} has no fixed set of numbered actions to choose from.")
        self._name, self._parameters = name, parameters
        self._sees_history = kind.provides_information_state_tensor
        size = game.information_state_tensor_size() if self._sees_history else game.observation_tensor_size()
        self._actions = spaces.Discrete(game.num_distinct_actions())
        mask = spaces.MultiBinary(game.num_distinct_actions())
        self._seen = spaces.Dict(observation=spaces.Box(-np.inf, np.inf, (size,)), action_mask=mask)
        self.possible_agents = [f"player_{index}" for index in range(game.num_players())]
        self.game_tree = functools.partial(_tree, name, parameters)
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Dict:
        return self._seen

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._random = self._random if seed is None else np.random.default_rng(seed)
        if seed is not None:
            self._seed_game(seed)
        self._state, self._paid = self._game.new_initial_state(), np.zeros(len(self.possible_agents))
        self.agents = list(self.possible_agents)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}
        self._advance_to_next_player()
        self._paid[:] = 0  # What chance has paid so far comes with the first move.

    def step(self, action: Any) -> None:
        self._state.apply_action(int(action))
        self._advance_to_next_player()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        player, state = self.possible_agents.index(agent), self._state
        seen = state.information_state_tensor(player) if self._sees_history else state.observation_tensor(player)
        return {"observation": np.array(seen, np.float32), "action_mask": np.array(state.legal_actions_mask(), np.int8)}

    def _seed_game(self, seed: int) -> None:
        """Loads again a game that draws its own chance outcomes, since it takes their seed as a parameter."""
        name, parameters = _parsed(self._name, self._parameters)
        if "rng_seed" in _registered(name).parameter_specification:
            own = np.random.default_rng([seed, parameters.get("rng_seed", 0) % 2**32]).integers(1, 2**30)
            self._game = _loaded(name, parameters | {"rng_seed": int(own)})

    def _advance_to_next_player(self) -> None:
        """Plays the chance nodes, and updates the rewards and whose turn it is."""
        state = self._state
        while state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(outcomes[np.searchsorted(np.cumsum(chances)[:-1], self._random.random())])
        returns = np.array(state.returns())
        self.rewards, self._paid = dict(zip(self.agents, (returns - self._paid).tolist(), strict=True)), returns
        self.terminations = dict.fromkeys(self.agents, state.is_terminal())
        self.agent_selection = self.agents[max(state.current_player(), 0)]


def _loaded(name: str, parameters: dict[str, Any]) -> Any:
    try:
        import pyspiel
    except ImportError as error:
        raise missing_extra("A game of OpenSpiel", "open-spiel", error) from error
    if (short := name.partition("(")[0]) not in pyspiel.registered_names():
        raise unknown("OpenSpiel game", short, pyspiel.registered_names())
    game = pyspiel.load_game(name, parameters) if parameters else pyspiel.load_game(name)
    dynamics = game.get_type().dynamics
    if dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        raise UsageError(f"OpenSpiel's {name} is a mean-field game, which has no fixed set of players.")
    return pyspiel.convert_to_turn_based(game) if dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS else game


def _parsed(name: str, parameters: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Splits a name such as "kuhn_poker(players=3)" into the game's name and all its parameters."""
    import pyspiel

    given = pyspiel.game_parameters_from_string(name) | parameters
    return given.pop("name"), given


@functools.cache
def _registered(name: str) -> Any:
    import pyspiel

    return next(kind for kind in pyspiel.registered_games() if kind.short_name == name)


def _tree(name: str, parameters: dict[str, Any]) -> GameTree | None:
    game = _loaded(name, parameters)
    kind = game.get_type()
    is_exact = kind.provides_information_state_tensor and kind.provides_information_state_string
    if not is_exact or kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC:
        return None
    return unfolded(game.new_initial_state(), game.num_players(), game.num_distinct_actions())
