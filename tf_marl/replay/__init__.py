"""Replay in TensorFlow variables, so that adding, sampling and training compile together."""

from tf_marl.replay._buffer import ReplayBuffer
from tf_marl.replay._rings import frame_bytes as frame_bytes

__all__ = ["ReplayBuffer"]
