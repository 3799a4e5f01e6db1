"""Builds the full tree of a small game, as arrays. Workers may import this, so it needs no TensorFlow."""

from typing import Any, NamedTuple

import numpy as np

CHANCE, END = -1, -2
MOST_NODES = 200_000
_MOST_DEPTH = 100


class GameTree(NamedTuple):
    """The tree of a game, as arrays. Node 0 is the root, and each node comes after its parent.

    An information state is all that the player to move knows. Several nodes may have the same one.

    Attributes:
      player: `[nodes]`, who moves there, or `CHANCE` or `END`.
      parent: `[nodes]`.
      move: `[nodes]`, the action or the chance outcome that led there.
      chance: `[nodes]`, the probability of that move if chance made it, and otherwise 1.
      returns: `[nodes, players]`, which are 0 before the end.
      info_state: `[nodes]`, or -1 where no player moves.
      seen: `[info_states, features]`, what the player observes.
      legal: bool `[info_states, actions]`.
    """

    player: np.ndarray
    parent: np.ndarray
    move: np.ndarray
    chance: np.ndarray
    returns: np.ndarray
    info_state: np.ndarray
    seen: np.ndarray
    legal: np.ndarray

    def reach(self, player: int, strategy: np.ndarray) -> np.ndarray:
        """Returns each node's chance that `player` moves towards it, under its `[info_states, actions]` strategy."""
        is_own = self.player[self.parent] == player
        step = np.where(is_own, strategy[self.info_state[self.parent], np.where(is_own, self.move, 0)], 1.0)
        return self._products(step)

    def exploitability(self, reaches: list[np.ndarray]) -> float:
        """Returns the mean over the players of what each would gain by its best response, given everyone's `reach`.

        That is NashConv over the number of players (Lanctot et al. 2017).
        """
        chance_reach, gains = self._products(self.chance), []
        for player, own in enumerate(reaches):
            others_reach = np.prod([x for other, x in enumerate(reaches) if other != player], 0)
            weighted_returns = chance_reach * others_reach * self.returns[:, player]
            gains.append(self._best_response(player, weighted_returns) - weighted_returns @ own)
        return float(np.mean(gains))

    def _products(self, step: np.ndarray) -> np.ndarray:
        products, parents = step.tolist(), self.parent.tolist()
        products[0] = 1.0
        for node in range(1, len(products)):
            products[node] *= products[parents[node]]
        return np.array(products)

    def _best_response(self, player: int, weighted_returns: np.ndarray) -> float:
        """Returns the most that `player` can earn, given each end's return times chance's and the others' reach.

        It works in the sequence form, where each end counts towards the player's last move before it. The player
        remembers its own moves, also in a game whose information states do not show them.
        """
        actions = self.legal.shape[1]
        decisions: dict[tuple[int, int], int] = {}  # Numbered by the player's previous move, and the state.
        last_move = np.full(len(weighted_returns), -1)
        for node in range(1, len(weighted_returns)):
            parent = self.parent[node]
            last_move[node] = last_move[parent]
            if self.player[parent] == player:
                decision = decisions.setdefault((last_move[parent], self.info_state[parent]), len(decisions))
                last_move[node] = decision * actions + self.move[node]
        values = np.zeros(len(decisions) * actions + 1)
        np.add.at(values, last_move, weighted_returns)
        # A decision is numbered after those that lead to it.
        for (previous, info_state), decision in reversed(decisions.items()):
            values[previous] += values[decision * actions :][:actions][self.legal[info_state]].max()
        return values[-1]


def unfolded(root: Any, players: int, actions: int) -> GameTree | None:
    """Builds the tree below a state that has OpenSpiel's methods, or returns `None` if it exceeds `MOST_NODES`."""
    nodes: list[tuple[Any, ...]] = []
    info_states: dict[tuple[int, str], int] = {}
    seen: list[Any] = []
    legal, pending = [], [(root, 0, 0, 1.0, 0)]
    while pending:
        state, parent, move, chance, depth = pending.pop()
        if len(nodes) + len(pending) >= MOST_NODES or depth > _MOST_DEPTH:
            return None
        player, info_state, returns, moves = END, -1, [0.0] * players, []
        if state.is_terminal():
            returns = state.returns()
        elif state.is_chance_node():
            player, moves = CHANCE, state.chance_outcomes()
        else:
            player, moves = state.current_player(), [(action, 1.0) for action in state.legal_actions()]
            info_state = info_states.setdefault((player, state.information_state_string(player)), len(info_states))
            if info_state == len(seen):
                seen.append(state.information_state_tensor(player))
                legal.append(np.isin(np.arange(actions), state.legal_actions()))
        pending += [(state.child(action), len(nodes), action, odds, depth + 1) for action, odds in moves[::-1]]
        nodes.append((player, parent, move, chance, returns, info_state))
    columns: Any = map(np.array, zip(*nodes, strict=True))
    return GameTree._make([*columns, np.array(seen, np.float32), np.array(legal)])
