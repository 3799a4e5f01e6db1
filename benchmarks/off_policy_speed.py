"""Updates per second of `qmix_spread` and `hasac_spread`, and their share of the matmul roofline."""

import itertools

import harness


def forward(*widths):
    """The FLOP of one row's pass through dense layers. With its backward pass, it is three times as many."""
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


def main():
    print("| Config | Updates/s | Steps/s | Share of roofline |\n|---|---|---|---|")
    before = harness.roofline()
    for config, flop in FLOP_PER_UPDATE.items():
        run, after = harness.train(config, "--steps", 60_000), harness.roofline()
        share = run.rate("updates") * flop / ((before + after) / 2)
        print(f"| {config} | {run.rate('updates'):,.0f} | {run.rate():,.0f} | {share:.2f} |", flush=True)
        before = after


if __name__ == "__main__":
    main()
