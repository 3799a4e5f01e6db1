"""Alternates runs of this checkout and of an earlier commit, and compares their speed and returns.

It needs a git clone.
"""

import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import runs, timing
from benchmarks.harness.catalog import ROOT
from benchmarks.harness.results import Row

CASES = ["happo_spread", "ippo_spread", "qmix_spread", "hasac_spread"]


@functools.cache
def installed(commit: str) -> Path:
    """Returns a folder with that commit's package."""
    folder, source = runs.new_folder(), f"git+{ROOT.absolute().as_uri()}@{commit}"
    runs.output([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, source])
    return folder


def measure(case: str, commit: str, seeds: Sequence[int] = (0, 1, 2)) -> Iterator[Row]:
    versions = {"then": {"PYTHONPATH": str(installed(commit)), "PYTHONSAFEPATH": "1"}, "now": {}}
    trained: dict[str, list[runs.Run]] = {name: [] for name in versions}
    for index, seed in enumerate(seeds):
        for name in sorted(versions, reverse=index % 2 == 0):
            trained[name].append(runs.train(case, "--seed", seed, environment=versions[name]))
    ratios = [now.rate() / then.rate() for then, now in zip(trained["then"], trained["now"], strict=True)]
    yield {"measure": f"`{case}`, speed now over then", "value": timing.summary(ratios)}
    for name, own in trained.items():
        returns = [runs.score(run.root, "tf_marl.environments:Spread", 1000)["return_team_sum"] for run in own]
        yield {"measure": f"`{case}`, returns {name}", "value": [round(x, 1) for x in returns]}
