"""Stores a tiny run of each agent class in the present format: `python -m tests.stored.store`.

Run it once for each new format. Never rewrite an older one: those stand for what users have on disk.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_marl import training
from tf_marl.training._directory import FORMAT

CONTINUOUS = "Spread.continuous = True"
RUNS = {
    "happo recurrent": [],
    "hatrpo": [CONTINUOUS],
    "coma": [],
    "qmix": [],
    "had3qn": [],
    "hatd3": [CONTINUOUS],
    "sac gradnorm multi_head": ["train.env = 'tf_marl.environments:conflicting_tasks'"],
}
TINY = """
train.env = 'tf_marl.environments:Spread'
train.mode = 'graph'
train.steps = 48
train.num_envs = 4
train.rollout_steps = 4
train.initial_steps = 16
Spread.agents = 2
Spread.episode_length = 5
Mlp.hidden = (4,)
Memory.size = 2
Memory.chunk_length = 2
Hypernetwork.width = 2
ReplayBuffer.capacity = 64
ReplayBuffer.sample_size = 8
"""


def play(policy):
    """What a SavedModel's greedy signature gives for fixed inputs, with TensorFlow alone."""
    loaded, generator = tf.saved_model.load(policy), np.random.RandomState(0)
    greedy = loaded.signatures["serving_default"]
    inputs = {
        name: tf.cast(generator.uniform(0, 2, [6, *spec.shape[1:]]), spec.dtype)
        for name, spec in sorted(greedy.structured_input_signature[1].items())
    }
    return {name: value.numpy().tolist() for name, value in sorted(greedy(**inputs).items())}


if __name__ == "__main__":
    (folder := Path(__file__).with_name(f"format_{FORMAT}")).mkdir()
    played = {}
    for configs, bindings in RUNS.items():
        root = folder / configs.split()[0]
        with training.configured(*configs.split(), bindings=[TINY, *bindings]):
            training.train(root)
        shutil.rmtree(root / "tensorboard")  # Its files bear the machine's name.
        (root / ".lock").unlink(missing_ok=True)
        played[root.name] = play(root / "policy")
    (folder / "played.json").write_text(json.dumps(played) + "\n")
