"""What a run shows while it trains: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Collection, Mapping

from tqdm import tqdm

from tf_marl._metrics import GROUP_SUM, SIDE, SUCCESS, TEAM_SUM

_LOG = logging.getLogger("tf_marl")
_BAR = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"
_FIRST_LINE, _LONGEST_GAP = 5.0, 30.0  # In seconds.
_MOST_SIDES = 4


class Progress:
    """Follows a run from `done` steps to `total`."""

    def __init__(self, done: int, total: int) -> None:
        self._bar = tqdm(total=total, initial=done, unit=" steps", unit_scale=True, bar_format=_BAR, disable=None)
        self._in_lines = self._bar.disable or not sys.stdout.isatty()
        self._first, self._total = done, total
        self._started = time.monotonic()
        self._next_line = _FIRST_LINE

    def show(self, env_steps: int, results: str) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(results, refresh=False)
            self._bar.update(min(env_steps, self._total) - self._bar.n)
        elapsed = time.monotonic() - self._started
        if self._in_lines and elapsed >= self._next_line and self._first < env_steps < self._total:
            self._next_line = elapsed + min(elapsed, _LONGEST_GAP)
            speed = (env_steps - self._first) / elapsed
            left = tqdm.format_interval((self._total - env_steps) / speed)
            _LOG.info("%s", f"{env_steps:,} of {self._total:,} steps ({number(speed)} steps/s, {left} left): {results}")

    def close(self) -> None:
        self._bar.close()


def results(latest: Mapping[str, float], by_side: bool, wins: Collection[bool] = ()) -> str:
    """The newest return and success. Opponents' returns come `by_side`, since their sum says little."""
    if sides := {key.partition("/")[2]: x for key, x in latest.items() if key.startswith(f"{SIDE}/")}:
        against_random = f", won {sum(wins)} of the last {len(wins)} against random" if wins else ""
        return f"returns {_by_side(sides)}{against_random}"
    shown = {label: latest[key] for key, label in {TEAM_SUM: "return", SUCCESS: "success"}.items() if key in latest}
    sides = {key.partition("/")[2]: value for key, value in latest.items() if key.startswith(f"{GROUP_SUM}/")}
    parts = [f"{label} {number(value)}" for label, value in shown.items()]
    if by_side and sides:
        parts[0] += f" ({_by_side(sides)})"
    return ", ".join(parts) or "no episode has ended yet"


def _by_side(returns: Mapping[str, float]) -> str:
    each = [f"{name} {number(value)}" for name, value in returns.items()]
    return ", ".join(each[:_MOST_SIDES] + ["..."] * (len(each) > _MOST_SIDES))


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
