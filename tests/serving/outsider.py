"""Plays recorded episodes through exports, in a process that cannot import tf_marl. Its arguments are JSON files."""

import json
import sys
from pathlib import Path

import numpy as np

sys.modules["tf_marl"] = None


def signature(path, key):
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(str(path)).get_signature_runner(key)
    import tensorflow as tf

    return tf.saved_model.load(str(path)).signatures[key]


def play(function, episode, state):
    outputs = []
    for inputs in episode:
        result = {name: np.array(value) for name, value in function(**inputs, **state).items()}
        state = {name: result[name] for name in state}
        outputs.append({name: [value.tolist(), value.dtype.name] for name, value in result.items()})
    return outputs


def arrays(named):
    return {name: np.array(*value) for name, value in named.items()}


if __name__ == "__main__":
    results = {}
    for name, job in json.loads(Path(sys.argv[1]).read_text()).items():
        function = signature(Path(job["path"]), job["signature"])
        results[name] = [play(function, map(arrays, steps), arrays(state)) for steps, state in job["episodes"]]
    Path(sys.argv[2]).write_text(json.dumps(results))
