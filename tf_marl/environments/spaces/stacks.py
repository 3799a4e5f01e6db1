"""Recognises an image that is a stack of the latest frames."""

import numpy as np

from tf_marl._readings import Stack
from tf_marl.environments.spaces.leaves import Leaf

_MOST_FRAMES = 16
# Frames that differ from the one before, without which any still picture would pass for a stack.
_EVIDENCE = 5


def is_start(stack: Stack, images: np.ndarray) -> np.ndarray:
    """Flags the entries of the older frames that are as at the start of an episode."""
    *older, newest = np.split(images, stack.frames, stack.axis)
    return np.concatenate([x == (0 if stack.starts_blank else newest) for x in older], stack.axis)


def is_shifted(stack: Stack, images: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Flags the entries of the older frames that repeat the newer frames of `before`."""
    size = images.shape[stack.axis] // stack.frames
    return np.split(images, [-size], stack.axis)[0] == np.split(before, [size], stack.axis)[1]


def follows(stack: Stack, image: np.ndarray, before: np.ndarray | None) -> bool:
    """Returns whether `image` is what the stack becomes after `before`, or at an episode's start."""
    return bool((is_start(stack, image) if before is None else is_shifted(stack, image, before)).all())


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
        """Returns the stack, or `None` if there is none or its start is unclear, as with a black first frame."""
        found = [stack for stack in self.candidates if stack[:2] == self.candidates[0][:2]]
        return found[0] if len(found) == 1 and self._changes >= _EVIDENCE else None
