"""How well a policy does: in training, on fresh episodes, and over seeds."""

from tf_marl.evaluation._tracker import EpisodeTracker

__all__ = ["EpisodeTracker"]
