"""Kuhn and Leduc poker, with OpenSpiel's rules and information states."""

import dataclasses
import functools
from typing import Any, Self

import gin
import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games._canvas import Canvas
from tf_marl.environments.game_tree import CHANCE, END, GameTree, unfolded
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

_FOLD, _CALL, _RAISE = range(3)


@dataclasses.dataclass(frozen=True)
class _Hand:
    """One state of a game, with the methods that `unfolded` calls.

    Attributes:
      cards: Each player's card, and then the public card.
      rounds: The moves of each betting round so far.
    """

    cards: tuple[int, ...] = ()
    rounds: tuple[tuple[int, ...], ...] = ((),)
    deck = 0

    def is_chance_node(self) -> bool:
        return len(self.cards) <= len(self.rounds)

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return [(card, 1 / (self.deck - len(self.cards))) for card in range(self.deck) if card not in self.cards]

    def current_player(self) -> int:
        return len(self.rounds[-1]) % 2

    def information_state_string(self, player: int) -> str:
        return repr((self.cards[player], self.cards[2:], self.rounds))

    def child(self, move: int) -> Self:
        if self.is_chance_node():
            return dataclasses.replace(self, cards=(*self.cards, move))
        return dataclasses.replace(self, rounds=(*self.rounds[:-1], (*self.rounds[-1], move)))


class _Kuhn(_Hand):
    deck, actions = 3, 2

    def is_terminal(self) -> bool:
        return len(self.rounds[0]) >= 2 and self.rounds[0] != (0, 1)

    def legal_actions(self) -> list[int]:
        return [0, 1]

    def returns(self) -> np.ndarray:
        (moves,) = self.rounds
        if 1 in moves and moves[-1] == 0:
            return np.array([-1.0, 1.0] if len(moves) % 2 else [1.0, -1.0])
        return (1 + moves[-1]) * np.sign(self.cards[0] - self.cards[1]) * np.array([1.0, -1.0])

    def information_state_tensor(self, player: int) -> np.ndarray:
        ones = [player, 2 + self.cards[player], *(5 + 2 * turn + move for turn, move in enumerate(self.rounds[0]))]
        return np.isin(np.arange(11), ones)


class _Leduc(_Hand):
    deck, actions = 6, 3

    def is_terminal(self) -> bool:
        return _FOLD in self.rounds[-1] or (len(self.rounds) == 2 and self._round_is_over())

    def legal_actions(self) -> list[int]:
        raises = self.rounds[-1].count(_RAISE)
        return [_FOLD] * (raises > 0) + [_CALL] + [_RAISE] * (raises < 2)

    def child(self, move: int) -> Self:
        state = super().child(move)
        is_next_round = len(state.rounds) == 1 and state._round_is_over()
        return dataclasses.replace(state, rounds=(*state.rounds, ())) if is_next_round else state

    def returns(self) -> np.ndarray:
        stakes = [1, 1]
        for size, moves in zip((2, 4), self.rounds, strict=False):
            for turn, move in enumerate(moves):
                if move == _FOLD:
                    return stakes[turn % 2] * np.array([1.0, -1.0] if turn % 2 else [-1.0, 1.0])
                stakes[turn % 2] = max(stakes) + size * (move == _RAISE)
        first, second = (card // 2 + 10 * (card // 2 == self.cards[2] // 2) for card in self.cards[:2])
        return stakes[0] * np.sign(first - second) * np.array([1.0, -1.0])

    def information_state_tensor(self, player: int) -> np.ndarray:
        ones = [player, 2 + self.cards[player], *(8 + card for card in self.cards[2:])]
        ones += [
            13 + 8 * index + 2 * turn + x for index, moves in enumerate(self.rounds) for turn, x in enumerate(moves)
        ]
        return np.isin(np.arange(30), ones)

    def _round_is_over(self) -> bool:
        return len(self.rounds[-1]) >= 2 and self.rounds[-1][-1] == _CALL


@functools.cache
def _tables(kind: Any) -> tuple[GameTree, np.ndarray, list[_Hand]]:
    """Returns the game's tree, each node's child by move, and each node's state."""
    tree = unfolded(kind(), 2, kind.actions)
    assert tree
    children, hands = np.zeros([len(tree.player), kind.deck], np.int32), [kind()]
    children[tree.parent[1:], tree.move[1:]] = np.arange(1, len(children))
    for parent, move in zip(tree.parent[1:], tree.move[1:].tolist(), strict=True):
        hands.append(hands[parent].child(move))
    return tree, children, hands


class _Poker(NativeEnvironment):
    """A poker game whose state is a node of the game's tree, so that a step is a few lookups."""

    def __init__(self, kind: Any, batch_size: int) -> None:
        self._tree, self._children, self._hands = _tables(kind)
        self._cards = np.array([[*hand.cards, -1, -1, -1][:2] for hand in self._hands], np.int32)
        seen, action = tf.TensorSpec(self._tree.seen.shape[1:]), BoundedTensorSpec([], tf.int32, 0, kind.actions - 1)
        players = Group(("player_0", "player_1"), seen, action, masked=True)
        state = tf.TensorSpec([seen.shape[0] + 2 * kind.deck])
        super().__init__(Team({"player": players}, state, takes_turns=True), batch_size)

    def _game_tree(self) -> GameTree:
        return self._tree

    def reset(self, seed: tf.Tensor) -> tf.Tensor:
        first, second = rng.split(seed)
        return self._dealt(self._dealt(tf.zeros([self.batch_size], tf.int32), first), second)

    def step(self, state: tf.Tensor, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        move = tf.where(self._at(self._tree.player, state) == 1, action["player"][:, 1], action["player"][:, 0])
        options = self._at(self._children, state)
        chosen = tf.gather(options, move, batch_dims=1)
        # An illegal move counts as a call.
        node = self._dealt(tf.where(chosen > 0, chosen, options[:, _CALL]), seed)
        reward = self._at(self._tree.returns.astype(np.float32), node)
        return Outcome(node, {"player": reward}, terminated=self._at(self._tree.player, node) == END)

    def observe(self, state: tf.Tensor) -> dict[str, Nest]:
        tree = self._tree
        acting = self._at(tree.player, state)[:, None] == tf.range(2)
        seen, legal = (tf.gather(x, tf.maximum(self._at(tree.info_state, state), 0)) for x in (tree.seen, tree.legal))
        cards = tf.reshape(tf.one_hot(self._at(self._cards, state), self._children.shape[1]), [self.batch_size, -1])
        return self.team.observation(
            {"player": tf.where(acting[..., None], seen[:, None], 0.0)},
            action_mask={"player": legal[:, None] | ~acting[..., None]},
            acting={"player": acting},
            state=tf.concat([seen, cards], axis=-1),
        )

    def render(self, state: tf.Tensor) -> np.ndarray:
        hand, canvas = self._hands[int(state[0])], Canvas(6, 4)
        for x, label, card in zip((1, 5, 3), ("player_0", "player_1", "table"), hand.cards, strict=False):
            canvas.square((x, 1.2), 0.7, "lightgrey")
            canvas.text((x, 1.2), "JQK"[card * 3 // hand.deck], 0.9, "black")
            canvas.text((x, 2.2), label, 0.3, "black")
        words = ("pass", "bet") if hand.deck == 3 else ("fold", "call", "raise")
        for index, moves in enumerate(hand.rounds):
            canvas.text((3, 3 + 0.5 * index), ", ".join(words[move] for move in moves), 0.35, "black")
        return canvas.pixels()

    def _dealt(self, node: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        options = self._at(self._children, node)
        card = rng.categorical(tf.where(options > 0, 0.0, -1e9), seed)
        return tf.where(self._at(self._tree.player, node) == CHANCE, tf.gather(options, card, batch_dims=1), node)

    @staticmethod
    def _at(table: np.ndarray, node: tf.Tensor) -> tf.Tensor:
        return tf.gather(table.astype(np.int32) if table.dtype.kind == "i" else table, node)


@gin.configurable(module="tf_marl.environments")
class KuhnPoker(_Poker):
    """OpenSpiel's `kuhn_poker`: three cards, one each, and one bet. The actions are pass and bet.

    `player_0` and `player_1` form the group `player`. The global state, for critics, shows both cards.

    Args:
      batch_size: The number of copies.
    """

    def __init__(self, batch_size: int = 1) -> None:
        super().__init__(_Kuhn, batch_size)


@gin.configurable(module="tf_marl.environments")
class LeducPoker(_Poker):
    """OpenSpiel's `leduc_poker`: six cards, one each and one on the table, and two rounds of fold, call or raise.

    `player_0` and `player_1` form the group `player`. The global state, for critics, shows both cards.

    Args:
      batch_size: The number of copies.
    """

    def __init__(self, batch_size: int = 1) -> None:
        super().__init__(_Leduc, batch_size)
