"""Times the updates of the off-policy spread experiments, beside the roofline."""

import itertools
from collections.abc import Iterator

from benchmarks.harness import runs, timing
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show


def forward(*widths: int) -> int:
    """Returns the FLOP of one row's pass through dense layers. With its backward pass, it is three times as many."""
    return sum(2 * inputs * outputs for inputs, outputs in itertools.pairwise(widths))


AGENTS, ACTIONS, STATE, HIDDEN = 3, 5, 57, (128, 128)
Q, MIXER = forward(18 + AGENTS, *HIDDEN, ACTIONS + 1), forward(STATE, *HIDDEN, (AGENTS + 2) * 32 + 1)
ACTOR, CRITICS = forward(18, *HIDDEN, ACTIONS), 2 * forward(STATE + AGENTS * ACTIONS, *HIDDEN, 1)
FLOP_PER_UPDATE = {
    # Training passes, the target's passes, and double Q's choice.
    "qmix_spread": 256 * (AGENTS * Q * (3 + 1 + 1) + MIXER * (3 + 1)),
    # Training, the next action, and the action before and after a turn; critics also value each agent's actions.
    "hasac_spread": 128 * (AGENTS * ACTOR * (3 + 1 + 2) + CRITICS * (3 + 1 + AGENTS * ACTIONS)),
}
CASES = list(FLOP_PER_UPDATE)


def measure(case: str) -> Iterator[Row]:
    before, run, after = timing.roofline(), runs.timed(case, "--steps", 60_000), timing.roofline()
    share = run.rate("updates") * FLOP_PER_UPDATE[case] / ((before + after) / 2)
    yield {"updates_per_second": run.rate("updates"), "steps_per_second": run.rate(), "share_of_roofline": share}


def cells(case: str, row: Row) -> dict[str, str]:
    return {
        "Config": f"`{case}`",
        "Updates/s": show(row["updates_per_second"], ",.0f"),
        "Steps/s": show(row["steps_per_second"], ",.0f"),
        "Share of the roofline": show(row["share_of_roofline"], ".2f"),
    }
