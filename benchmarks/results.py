"""Trains every team algorithm on spread, and writes the table in docs/results.md and its figure."""

import argparse
import re
import statistics
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
from matplotlib import colormaps, figure, ticker

DOCS = Path(__file__).parents[1] / "docs"
REAL, RANDOM_TEAM = "mpe2.simple_spread_v4:parallel_env", -78
FIRST_STEP = 10_000
NATIVE = ("train.env = 'tf_marl.environments:Spread'",)
# What `hasac_spread` changes in `hasac`.
REPLAY = (
    *NATIVE,
    "train.rollout_steps = 16",
    "train.updates_per_step = 0.03125",
    "Objective.gamma = 0.95",
    "QCritic.n_steps = 3",
)


class Entry(NamedTuple):
    configs: str
    steps: int
    bindings: tuple = ()
    continuous: bool = False


FAMILIES = {
    "On-policy": {
        "HAPPO": Entry("happo_spread", 2_000_000),
        "IPPO": Entry("ippo_spread", 3_000_000),
        "COMA": Entry("coma_spread", 2_000_000),
        "MAPPO": Entry("mappo", 1_000_000, NATIVE),
        "HAA2C": Entry("haa2c", 1_000_000, NATIVE),
        "HATRPO": Entry("hatrpo", 500_000, NATIVE),
    },
    "Off-policy, discrete": {
        "QMIX": Entry("qmix_spread", 300_000),
        "VDN": Entry("qmix_spread", 300_000, ("QLearner.mixer = 'sum'",)),
        "IQL": Entry("qmix_spread", 300_000, ("QLearner.mixer = 'independent'",)),
        "HAD3QN": Entry("had3qn", 150_000, REPLAY),
        "HASAC": Entry("hasac_spread", 150_000),
    },
    "Off-policy, continuous": {
        name.upper(): Entry(name, 150_000, REPLAY, continuous=True) for name in ("hatd3", "haddpg", "matd3", "maddpg")
    },
}
ENTRIES = {name: entry for family in FAMILIES.values() for name, entry in family.items()}
# Who, their return while training, and after how many steps.
PEERS = {"HAPPO": ("HARL", -47.1, 1_000_000), "IPPO": ("The JAX baseline", -60, 3_000_000)}
HEADER = "Algorithm | Config | Steps | Seconds | By seed | Mean | Peer, while training"


def curve(runs, steps):
    """Each seed's return while training, at these steps."""
    logged = [
        [(row["env_steps"], row["return_team_sum"]) for row in run.rows if "return_team_sum" in row] for run in runs
    ]
    return np.array([np.interp(steps, *zip(*rows, strict=True)) for rows in logged])


def table_row(name, runs):
    entry, beside = ENTRIES[name], ""
    arguments = {"continuous_actions": entry.continuous}
    returns = [harness.score(run.root, REAL, arguments=arguments)["return_team_sum"] for run in runs]
    if name in PEERS:
        peer, theirs, steps = PEERS[name]
        beside = f"{peer}: {theirs} at {steps / 1e6:g}M. Ours: {curve(runs, steps).mean():.1f}"
    cells = [
        name + " (continuous)" * entry.continuous,
        f"`{entry.configs}`",
        f"{entry.steps:,}",
        f"{max(run.rows[-1]['seconds'] for run in runs):.0f}",
        ", ".join(f"{value:.1f}" for value in returns),
        f"{statistics.mean(returns):.1f}",
        beside,
    ]
    return f"| {' | '.join(cells)} |".replace("-", "−")


def draw(runs, path):
    canvas = figure.Figure(figsize=(11, 3.3), layout="constrained")
    shades = colormaps["tab20"].colors
    colours = dict(zip(ENTRIES, [*shades[:14:2], *shades[16::2], *shades[1:14:2]], strict=False))  # Grey is random's.
    panels = canvas.subplots(1, 3, sharex=True, sharey=True)
    for axes, (title, family) in zip(panels, FAMILIES.items(), strict=True):
        for name, entry in family.items():
            steps = np.geomspace(FIRST_STEP, entry.steps, 80)
            returns = curve(runs[name], steps)
            axes.plot(steps, returns.mean(0), label=name, color=colours[name])
            axes.fill_between(steps, returns.min(0), returns.max(0), alpha=0.2, color=colours[name], linewidth=0)
        if not entry.continuous:
            axes.axhline(RANDOM_TEAM, color="grey", linestyle=":", label="random")
        axes.set(title=title, xlabel="environment steps", xscale="log", ylim=(-105, -25))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right", ncols=2, fontsize="small", columnspacing=1)
    panels[0].set_ylabel("team return on spread, while training")
    canvas.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path("runs/results"), help="finished runs here are not repeated")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one thread")
    args, seeds = parser.parse_args(), range(3)

    def train(job):
        name, seed = job
        configs, steps, bindings, continuous = ENTRIES[name]
        return harness.train(
            configs,
            *("--steps", steps, "--seed", seed),
            bindings=[*bindings, f"Spread.continuous = {continuous}"],
            environment=harness.ONE_THREAD,
            root=args.root / name / str(seed),
        )

    finished = harness.in_parallel(train, [(name, seed) for name in ENTRIES for seed in seeds], args.jobs)
    runs, lines = {}, [f"| {HEADER} |", "|---" * (HEADER.count("|") + 1) + "|"]
    for name in ENTRIES:
        runs[name] = [next(finished) for _ in seeds]
        lines.append(table_row(name, runs[name]))
        print(lines[-1], flush=True)
    draw(runs, DOCS / "spread.png")
    page = DOCS / "results.md"
    old_table = re.compile(rf"^\| {re.escape(HEADER)} \|\n(?:\|.*\n)*", re.M)
    page.write_text(old_table.sub("\n".join(lines) + "\n", page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
