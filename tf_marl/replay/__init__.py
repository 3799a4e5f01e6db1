"""Replay in TensorFlow variables, so that adding, sampling and training compile together."""

from tf_marl.replay._buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
