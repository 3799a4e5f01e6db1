"""Runs JaxMARL's own recurrent MAPPO script beside ours, on SMAX's 2s3z.

--checkout is your clone of FLAIROx/JaxMARL, and --jax a Python with `jaxmarl`, `distrax`, `optax`, `hydra-core` and
`wandb`.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import runs, timing
from benchmarks.harness.results import Row
from benchmarks.harness.timing import Measures

WON = "info/battle_won"
# Their script is run as it is. What it would send to wandb is printed.
LAUNCHER = """
import json, runpy, sys, wandb
def start(**settings):
    wandb.log = lambda row: print(json.dumps([int(row["env_step"]), float(row["win_rate"])]), flush=True)
wandb.init, sys.argv = start, sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# 128 copies × 128 steps, dense 128, GRU 128 and dense 128, 4 epochs × 4 minibatches, and a value for each agent.
THEIR_SIZES = """
train.num_envs = 128
train.rollout_steps = 128
Memory.size = 128
Memory.chunk_length = None
Mlp.hidden = (128,)
Happo.epochs = 4
Happo.minibatches = 4
VCritic.epochs = 4
VCritic.minibatches = 4
VCritic.view = 'agent'
"""


def theirs(checkout: Path, python: Path, seconds: float) -> list[tuple[float, int, float]]:
    """Returns the seconds since the start, the steps and the share won, for at least four updates and `seconds`."""
    script, rows = checkout.resolve() / "baselines/MAPPO/mappo_rnn_smax.py", []
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        with subprocess.Popen(
            [python.absolute(), "-c", LAUNCHER, script], cwd=folder, stdout=subprocess.PIPE
        ) as process:
            for line in (line for line in process.stdout if line.startswith(b"[")):
                rows.append((time.monotonic() - start, *json.loads(line)))
                if len(rows) > 3 and rows[-1][0] > seconds:
                    break
            process.kill()
    return rows


def speed(checkout: Path, python: Path) -> Measures:
    first, *_, last = theirs(checkout, python, 0)
    rate = (last[1] - first[1]) / (last[0] - first[0])
    yield "JaxMARL, steps/s", rate
    flags = "--env", "tf_marl.environments:Battle", "--steps", 70_000
    ours = runs.timed("mappo recurrent", *flags, bindings=[THEIR_SIZES]).rate()
    yield "`mappo recurrent`, steps/s", ours
    yield "That, over JaxMARL", ours / rate


def learning(checkout: Path, python: Path) -> Measures:
    run = runs.timed("battle_2s3z", "--seed", 1)
    reached = next(row for row in run.rows if row.get(WON, 0) >= 0.9)
    seconds = run.seconds_to_first_update + reached["seconds"] - run.rows[0]["seconds"]
    yield "`battle_2s3z`, seconds until it wins 90% while it trains", seconds
    yield "`battle_2s3z`, steps until then", reached["env_steps"]
    rows = theirs(checkout, python, seconds)
    yield "JaxMARL, seconds that it was given", rows[-1][0]
    yield "JaxMARL, best share won by then", max(won for _, _, won in rows)


CASES = {"speed": speed, "learning": learning}


def measure(case: str, checkout: Path, jax: Path, rounds: int = 5) -> list[Row]:
    return timing.in_rounds(lambda: CASES[case](checkout, jax), rounds)
