"""Stores the subjects in the present format: `python -m tests.stored.store`. It adds only those that are missing.

Never rewrite a released format's: those stand for what users have on disk. After a correction to an update's maths,
`python -m tests.stored.store FOLDER...` records the next updates of just those subjects again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.stored import subjects
from tf_marl import compilation, training
from tf_marl.runs.directory import FORMAT


def play(policy, first_mode=1):
    """What a SavedModel's greedy signature gives for fixed inputs, with TensorFlow alone."""
    loaded, generator = tf.saved_model.load(policy), np.random.RandomState(0)
    greedy = loaded.signatures["greedy" if "greedy" in loaded.signatures else "serving_default"]
    inputs = {
        name: tf.cast(generator.uniform(0, 2, [6, *spec.shape[1:]]), spec.dtype)
        for name, spec in sorted(greedy.structured_input_signature[1].items())
    }
    # The scouts' modes count from 1, and an export marks any other as unknown.
    inputs |= {name: value + first_mode for name, value in inputs.items() if name.endswith("__mode")}
    return {name: value.numpy().tolist() for name, value in sorted(greedy(**inputs).items())}


def replace_path(root, old, new):
    for file in root / "config.gin", root / "run.json":
        file.write_text(file.read_text().replace(old, new))


def copied(folder, target):
    """A copy of a stored subject. A run finds its log, but not the runs that it began from, which it must not need."""
    shutil.copytree(folder, target)
    if folder.name in subjects.RUNS:
        replace_path(target, subjects.LOG, (folder.resolve().parent / "log.npz").as_posix())
        training.trust(target)
    return target


def resumed(root):
    """The agent of the run in `root`, after its next updates."""
    with training.configured(root / "config.gin"):
        agent = training.train(root, steps=subjects.NEXT_STEPS)
    if (root / "population.json").exists():  # PSRO adds a member for its export, which no later update sees.
        training.Checkpoints(root / "checkpoints", agent=agent).restore()
    return agent


def restore(folder, objects):
    if folder.name.startswith("plain"):
        tf.train.Checkpoint(**objects).read(str(folder / "saved")).assert_consumed()
    else:
        assert training.Checkpoints(folder, **objects).restore() == {"step": 2}


def continued(folder):
    """The agent of the loop that is saved in `folder`, after its next update."""
    with compilation.mode("eager"):
        objects, iterate = subjects.loop(subjects.LOOPS[folder.name], seed=1)
        restore(folder, objects)
        iterate()
    return objects["agent"]


def next_file(folder):
    return folder.parent / "next" / f"{folder.name}.npz"


def record_next(folder):
    with tempfile.TemporaryDirectory() as scratch:
        copy = copied(folder, Path(scratch, folder.name))
        agent = continued(copy) if folder.name in subjects.LOOPS else resumed(copy)
    next_file(folder).parent.mkdir(exist_ok=True)
    np.savez_compressed(next_file(folder), *subjects.float_values(agent))


def store_run(root):
    configs, bindings = subjects.RUNS[root.name]
    here = root.resolve().parent.as_posix()
    bindings = [binding.replace(subjects.FOLDER, here) for binding in bindings]
    with training.configured(*configs.split(), bindings=[subjects.TINY, *bindings]):
        training.train(root)
    replace_path(root, here, subjects.FOLDER)
    shutil.rmtree(root / "tensorboard")  # Its files bear the machine's name.
    (root / ".lock").unlink(missing_ok=True)
    file = root.with_name("played.json")
    played = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps(played | {root.name: play(root / "policy")}) + "\n")


def store_log(file):
    with compilation.mode("eager"):
        training.record("random", subjects.discrete, file, 12)


def store_loop(folder):
    with compilation.mode("eager"):
        objects, iterate = subjects.loop(subjects.LOOPS[folder.name])
        for _ in range(2):
            iterate()
    if folder.name.startswith("plain"):
        tf.train.Checkpoint(**objects).write(str(folder / "saved"))
    else:
        training.Checkpoints(folder, **objects).save(2)


def store_missing(home):
    home.mkdir(exist_ok=True)
    if not (home / "log.npz").exists():
        store_log(home / "log.npz")
    for name in *subjects.RUNS, *subjects.LOOPS:
        if not (folder := home / name).exists():
            (store_loop if name in subjects.LOOPS else store_run)(folder)
        if not next_file(folder).exists():
            record_next(folder)


if __name__ == "__main__":
    for again in sys.argv[1:]:
        record_next(Path(again).absolute())
    if not sys.argv[1:]:
        store_missing(Path(__file__).with_name(f"format_{FORMAT}"))
