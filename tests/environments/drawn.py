"""Strategies for spaces, and environments that judge every action by their own rules."""

import dataclasses

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from hypothesis import strategies as st

LENGTH = 3
KEYS = "move", "attack", "b", "A", "10", "9", "看"
FLOATS = np.float16, np.float32, np.float64
WHOLE = np.uint8, np.int8, np.uint16, np.int16, np.int32, np.uint32, np.int64
FLOAT_BOUNDS = (-1, 1), (0, 255), (0.1, 0.3), (1e-4, 2e-4), (2, 2), (0, np.inf), (-np.inf, -3), (-np.inf, np.inf)
SMALL_SHAPES = (), (1,), (3,), (2, 2)
PICTURE_SHAPES = (8, 9), (8, 8, 1), (3, 8, 9), (9, 8, 3), (2, 8, 8, 3), (2, 3, 2), (1, 2, 1, 2, 2)
UNSUPPORTED = (
    spaces.Text(3),
    spaces.Sequence(spaces.Discrete(2)),
    spaces.Graph(spaces.Discrete(2), None),
    spaces.OneOf([spaces.Discrete(2)]),
)


@st.composite
def boxes(draw, shapes, widths):
    shape, dtype = draw(st.sampled_from(shapes)), draw(st.sampled_from([*FLOATS, *WHOLE, bool]))
    if dtype in FLOATS:
        low, high = draw(st.sampled_from(FLOAT_BOUNDS))
    elif dtype is bool:
        low, high = 0, 1
    else:
        low = max(draw(st.sampled_from([0, -2, 100])), np.iinfo(dtype).min)
        high = min(low + draw(st.sampled_from(widths)), np.iinfo(dtype).max - 1)
    return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)


def nests(box):
    sizes, starts = st.integers(1, 4), st.sampled_from([0, -1, 5])
    leaves = st.one_of(
        box,
        st.builds(spaces.Discrete, sizes, start=starts),
        st.builds(
            lambda counts, start: spaces.MultiDiscrete(counts, start=np.full(np.shape(counts), start)),
            st.lists(sizes, min_size=1, max_size=3) | st.just([[2, 3], [4, 1]]),
            starts,
        ),
        st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    )

    def containers(inner):
        pairs = st.lists(st.tuples(st.sampled_from(KEYS), inner), min_size=2, max_size=3, unique_by=lambda x: x[0])
        return pairs.map(spaces.Dict) | st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)

    return st.one_of(containers(leaves), leaves, containers(leaves | containers(leaves)))


@dataclasses.dataclass(frozen=True)
class Rules:
    """`mask_form` is a dtype for a flat array, `list`, or `dict` for the form that the space's `sample` takes."""

    observation: spaces.Space
    action: spaces.Space
    library: str
    mask_place: str | None
    mask_form: type


RULES = st.builds(
    Rules,
    nests(boxes(SMALL_SHAPES + PICTURE_SHAPES, [1, 255, 10_000])),
    nests(boxes(SMALL_SHAPES, [0, 1, 4])),
    st.sampled_from(["single", "parallel", "tuples", "vector"]),
    st.sampled_from(["info", "late", "observation", "method", None]),
    st.sampled_from([np.int8, bool, np.float32, list, dict]),
)


def leaves(space, value=None):
    """Each leaf of `space` with its part of `value`, in the order of Gymnasium's `flatten`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(space, value)]
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return [pair for key in keys for pair in leaves(space[key], None if value is None else value[key])]


def values(leaf):
    """For each entry of a discrete leaf, the values that it can take."""
    if isinstance(leaf, spaces.Box):
        bounds = () if leaf.dtype.kind == "f" else zip(leaf.low.flat, leaf.high.flat, strict=True)
        return [range(int(low), int(high) + 1) for low, high in bounds]
    if isinstance(leaf, spaces.MultiBinary):
        return [range(2)] * int(np.prod(leaf.shape))
    if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return []
    counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return [range(low, low + count) for low, count in zip(np.ravel(leaf.start), np.ravel(counts), strict=True)]


def nested_mask(space, flags):
    """Takes each entry's flags from the iterator `flags`."""
    if isinstance(space, spaces.Dict):
        return {key: nested_mask(inner, flags) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested_mask(inner, flags) for inner in space)
    own = tuple(np.int8(next(flags)) for _ in values(space))
    if isinstance(space, spaces.MultiBinary):
        return np.int8([2 if bit.all() else bit[1] for bit in own]).reshape(space.shape)
    return own[0] if isinstance(space, spaces.Discrete) else own or None


class Judge(gymnasium.Env):
    """One agent's game. It asserts that each action is legal, and adds each episode's return to `returns`."""

    def __init__(self, rules):
        self.rules, self.returns = rules, []
        self.observation_space, self.action_space = rules.observation, rules.action
        self.entries = [entry for leaf, _ in leaves(rules.action) for entry in values(leaf)]
        self.place = rules.mask_place if self.entries else None
        if self.place == "observation":
            flags = spaces.MultiBinary(sum(map(len, self.entries)))
            self.observation_space = spaces.Dict(observation=rules.observation, action_mask=flags)
        if self.place == "method":
            self.action_masks = self._mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rules.observation.seed(int(self.np_random.integers(100)))
        self.time, self.total = 0, 0.0
        return self._look()

    def step(self, action):
        assert self.action_space.contains(action), action
        chosen = [x for leaf, value in leaves(self.action_space, action) if values(leaf) for x in np.ravel(value)]
        for value, entry, flags in zip(chosen, self.entries, self.flags, strict=True):
            assert flags[entry.index(int(value))], (action, self.flags)
        reward = float(self.np_random.integers(-5, 9))
        self.time, self.total = self.time + 1, self.total + reward
        self.returns += [self.total] * (self.time == LENGTH)
        observation, info = self._look()
        return observation, reward, self.time == LENGTH, False, info

    def _look(self):
        free, draw = self.place is None or (self.place == "late" and self.time == 0), self.np_random
        self.flags = [free | (draw.permutation(len(entry)) < draw.integers(1, 3)) for entry in self.entries]
        self.seen = self.rules.observation.sample()
        if self.place == "observation":
            return {"action_mask": self._mask(), "observation": self.seen}, {}
        return self.seen, {} if free or self.place == "method" else {"action_mask": self._mask()}

    def _mask(self):
        form, flat = self.rules.mask_form, np.concatenate(self.flags)
        if self.rules.library == "vector" and self.place == "observation":  # Which batches it by its space.
            return np.int8(flat)
        if form is dict:
            return nested_mask(self.action_space, iter(self.flags))
        return flat.tolist() if form is list else flat.astype(form)


class Panel(pettingzoo.ParallelEnv):
    def __init__(self, judges):
        self.judges, self.possible_agents = dict(enumerate(judges)), list(range(len(judges)))
        if hasattr(judges[0], "action_masks"):
            self.action_masks = lambda agent: judges[agent].action_masks()

    def observation_space(self, agent):
        return self.judges[agent].observation_space

    def action_space(self, agent):
        return self.judges[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.judges)
        return self._by_agent(judge.reset(seed=seed and seed + agent) for agent, judge in self.judges.items())

    def step(self, actions):
        result = self._by_agent(judge.step(actions[agent]) for agent, judge in self.judges.items())
        self.agents = [agent for agent in self.agents if not result[2][agent]]
        return result

    def _by_agent(self, results):
        return tuple(dict(enumerate(field)) for field in zip(*results, strict=True))


class Bench(gymnasium.Env):
    def __init__(self, judges):
        self.judges = judges
        self.observation_space = spaces.Tuple([judge.observation_space for judge in judges])
        self.action_space = spaces.Tuple([judge.action_space for judge in judges])
        if hasattr(judges[0], "action_masks"):
            self.action_masks = lambda: [judge.action_masks() for judge in judges]

    def reset(self, *, seed=None, options=None):
        return self._joined(judge.reset(seed=seed and seed + index) for index, judge in enumerate(self.judges))

    def step(self, action):
        return self._joined(judge.step(own) for judge, own in zip(self.judges, action, strict=True))

    def _joined(self, results):
        *fields, infos = zip(*results, strict=True)
        return *fields, {key: [info[key] for info in infos] for key in infos[0]}


def make(rules, judges):
    """A new environment. `judges` is set to those of its agents."""
    judges[:] = [Judge(rules) for _ in range(2 if rules.library in ("parallel", "tuples") else 1)]
    if rules.library == "vector":
        return SyncVectorEnv([lambda: judges[0]])
    return judges[0] if rules.library == "single" else (Panel if rules.library == "parallel" else Bench)(list(judges))
