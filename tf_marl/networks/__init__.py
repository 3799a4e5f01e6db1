"""Keras networks, built from specs."""

from tf_marl.networks._architecture import Architecture, ImageEncoder, Memory
from tf_marl.networks._mlp import Mlp, ModelSpec
from tf_marl.networks._moments import RunningMoments
from tf_marl.networks._task_models import Care, Film, MultiHead, SoftModularization, TaskEmbedding
from tf_marl.networks._team_networks import TeamNetworks

__all__ = [
    "Architecture",
    "Care",
    "Film",
    "ImageEncoder",
    "Memory",
    "Mlp",
    "ModelSpec",
    "MultiHead",
    "RunningMoments",
    "SoftModularization",
    "TaskEmbedding",
    "TeamNetworks",
]
