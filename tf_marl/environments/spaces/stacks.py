"""Recognising an image that is a stack of the latest frames."""

import numpy as np

from tf_marl._readings import Stack
from tf_marl.environments.spaces.leaves import Leaf

_MOST_FRAMES = 16
# Frames that differ from the one before, without which any still picture would pass for a stack.
_EVIDENCE = 5


def follows(stack: Stack, image: np.ndarray, before: np.ndarray | None) -> bool:
    """Whether `image` is what the stack becomes after `before`, or at an episode's start."""
    *older, newest = np.split(image, stack.frames, stack.axis)
    if before is None:
        return all((x == (0 if stack.starts_blank else newest)).all() for x in older)
    return all(map(np.array_equal, older, np.split(before, stack.frames, stack.axis)[1:]))


class StackFinder:
    """Keeps the ways of stacking that explain all that it has seen of one leaf."""

    def __init__(self, leaf: Leaf) -> None:
        axes = [axis - len(leaf.shape) for axis, letter in enumerate(leaf.layout) if letter in "SC"]
        self._changes = 0
        self.candidates = [
            Stack(axis, frames, blank)
            for frames in range(_MOST_FRAMES, 1, -1)
            for axis in axes
            for blank in (False, True)
            if leaf.shape[axis] % frames == 0
        ]

    def watch(self, image: np.ndarray, before: np.ndarray | None) -> None:
        self.candidates = [stack for stack in self.candidates if follows(stack, image, before)]
        self._changes += bool(self.candidates) and before is not None and not np.array_equal(image, before)

    def result(self) -> Stack | None:
        """None if it cannot tell how a stack starts, as when an episode's first frame is black."""
        found = [stack for stack in self.candidates if stack[:2] == self.candidates[0][:2]]
        return found[0] if len(found) == 1 and self._changes >= _EVIDENCE else None
