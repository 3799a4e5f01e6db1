"""JaxMARL's own recurrent MAPPO script beside ours, on SMAX's 2s3z.

    python benchmarks/against_jaxmarl.py CHECKOUT --python PYTHON

CHECKOUT is a clone of FLAIROx/JaxMARL, and PYTHON has `jaxmarl`, `distrax`, `optax`, `hydra-core` and `wandb`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

WON = "info/battle_won"
# Their script is run as it is. What it would send to wandb is printed.
LAUNCHER = """
import json, runpy, sys, wandb
def start(**settings):
    wandb.log = lambda row: print(json.dumps([int(row["env_step"]), float(row["win_rate"])]), flush=True)
wandb.init, sys.argv = start, sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# 128 copies × 128 steps, dense 128, GRU 128 and dense 128, and 4 epochs × 4 minibatches.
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
"""
CRITICS = {"once for the team, as ours does by default": "state", "once for each agent, as theirs does": "agent"}


def theirs(args, seconds):
    """The seconds since the start, the steps and the share won, for each update in `seconds`, and at least six."""
    script, rows = args.checkout.resolve() / "baselines/MAPPO/mappo_rnn_smax.py", []
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        with subprocess.Popen([args.python, "-c", LAUNCHER, script], cwd=folder, stdout=subprocess.PIPE) as process:
            for line in (line for line in process.stdout if line.startswith(b"[")):
                rows.append((time.monotonic() - start, *json.loads(line)))
                if len(rows) > 5 and rows[-1][0] > seconds:
                    break
            process.kill()
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--python", default=sys.executable)
    args = parser.parse_args()

    run = harness.train("battle_2s3z", "--seed", 1)
    reached = next(row for row in run.rows if row.get(WON, 0) >= 0.9)
    seconds = run.seconds_to_first_update + reached["seconds"] - run.rows[0]["seconds"]
    print(
        f"`battle_2s3z` wins 90% while it trains after {seconds:.0f} s and {reached['env_steps']:,} steps.", flush=True
    )
    rows = theirs(args, seconds)
    best = max(won for _, _, won in rows)
    print(f"After {rows[-1][0]:.0f} s, JaxMARL's best is {best:.0%}.", flush=True)

    rate = (rows[-1][1] - rows[0][1]) / (rows[-1][0] - rows[0][0])
    flags = "--env", "tf_marl.environments:Battle", "--steps", 90_000
    print(f"JaxMARL makes {rate:,.0f} steps/s. At its sizes we make:")
    for critic, view in CRITICS.items():
        ours = harness.train("mappo recurrent", *flags, bindings=[THEIR_SIZES, f"VCritic.view = {view!r}"]).rate()
        print(f"- {ours:,.0f}, a ratio of {ours / rate:.2f}, with a critic that runs {critic}.", flush=True)


if __name__ == "__main__":
    main()
