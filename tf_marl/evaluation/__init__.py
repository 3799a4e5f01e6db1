"""How well a policy does: in training, on fresh episodes, and over seeds."""

from tf_marl.evaluation._compare import compare
from tf_marl.evaluation._comparison import Comparison
from tf_marl.evaluation._exploitability import exploitability
from tf_marl.evaluation._matches import Match
from tf_marl.evaluation._plot import plot
from tf_marl.evaluation._result import Evaluation
from tf_marl.evaluation._tournament import Tournament, tournament
from tf_marl.evaluation._tracker import EpisodeTracker
from tf_marl.evaluation._video import record_video
from tf_marl.evaluation.evaluator import Evaluator, evaluate
from tf_marl.evaluation.statistics import MeanInterval

__all__ = [
    "Comparison",
    "EpisodeTracker",
    "Evaluation",
    "Evaluator",
    "Match",
    "MeanInterval",
    "Tournament",
    "compare",
    "evaluate",
    "exploitability",
    "plot",
    "record_video",
    "tournament",
]
