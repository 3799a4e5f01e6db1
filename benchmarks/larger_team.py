"""Attention trained on spread with three agents, beside an MLP trained on six for as long. Both then play with six.

tf-marl train mappo_spread --seed 1 --root_dir runs/three_1
python benchmarks/larger_team.py runs/three_1 ...
"""

import argparse
import json
from pathlib import Path

import harness

SIX = "Spread.agents = 6"
MLP = SIX, "Architecture.model = @Mlp()", "Architecture.sets = False", "Architecture.agent_id = True"


def played_by_six(root):
    command = [*harness.COMMAND, "evaluate", str(root), "--json", "--episodes", "500", "--gin_param", SIX]
    return json.loads(harness.output(command))["return_team_sum"]["mean"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+", help="finished runs of `mappo_spread`")
    runs = parser.parse_args().runs
    pilot = harness.train("mappo_spread", "--steps", 200_000, bindings=MLP)
    for seed, root in enumerate(runs, 1):
        seconds = json.loads((root / "metrics.jsonl").read_text().splitlines()[-1])["seconds"]
        steps = 200_000 + round((seconds - pilot.rows[-1]["seconds"]) * pilot.rate())
        rival = harness.train("mappo_spread", "--steps", steps, "--seed", seed, bindings=MLP)
        print(
            f"{root.name}: attention returns {played_by_six(root):.1f} after {seconds:.0f} s, and the MLP "
            f"{played_by_six(rival.root):.1f} after {rival.rows[-1]['seconds']:.0f} s and {steps:,} steps.",
            flush=True,
        )


if __name__ == "__main__":
    main()
