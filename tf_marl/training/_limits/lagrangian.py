"""Tunes a cost's multiplier until the policy's mean cost settles just below its limit."""

import dataclasses
import math

import gin
import numpy as np

from tf_marl._errors import require_range
from tf_marl.evaluation.limits import is_over

# As multiples of the reward's size over the cost's: up to where a multiplier moves in equal steps, and its ceiling.
_LINEAR_RANGE, _CEILING = 0.25, 100.0
_SMOOTHING, _VARIANCE_SMOOTHING = 0.5, 0.2  # The weights of the newest error, and of the newest variance.
# Near the aim, errors are mostly noise, and the gains fall to this share. They are whole from this error on.
_GAIN_AT_AIM, _LARGE_ERROR = 0.35, 0.5
# A cost that swings across the aim, by more than noise and this error, shows that the gains are too high.
_SMALLEST_SWING, _DAMPING, _RECOVERY, _LEAST_GAIN = 0.05, 0.7, 1.03, 0.1
_INTEGRATED = -1.0, 1.5  # Larger errors count as these, or a multiplier would run far ahead of a slow learner.
_MARGIN = 2.0  # In standard errors of the episodes that will judge the policy.
# No cost can lie below a limit such as 0. So that its multiplier can fall again, keeping it counts as this error.
_ERROR_WITHOUT_ROOM = -0.05


@gin.configurable(module="tf_marl.training")
@dataclasses.dataclass(frozen=True)
class Lagrangian:
    """How a run learns to keep its limits. Now and then it checks the policy, acting as it would be served.

    Each cost's multiplier then follows a controller, as in PID-Lagrangian (Stooke et al. 2020). It has no derivative
    term, and works on the multiplier's logarithm and on relative errors, so that units do not matter. Its
    gains fall near the limit, and whenever the cost overshoots.

    Attributes:
      share: The environment steps of the checks, as a share of those of training. The final choice and score get as
        many again, beyond `PeriodicEvaluation.share`.
      integral_gain: By what share a multiplier grows for good with each check, if the cost is twice its limit.
      proportional_gain: By what share it is larger while that is so.
    """

    share: float = 0.2
    integral_gain: float = 0.2
    proportional_gain: float = 0.6

    def __post_init__(self) -> None:
        require_range(1e-3, 1000, share=self.share)
        require_range(0, 10, integral_gain=self.integral_gain, proportional_gain=self.proportional_gain)


@dataclasses.dataclass
class Moments:
    """The count, the mean, the mean square and the least of the rewards or the costs of single steps."""

    count: int = 0
    mean: float = 0.0
    square: float = 0.0
    least: float = 0.0

    def add(self, values: np.ndarray) -> None:
        if values.size:
            self.least = float(min(values.min(), self.least if self.count else math.inf))
            self.count += values.size
            self.mean += float(np.sum(values - self.mean)) / self.count
            self.square += float(np.sum(values**2 - self.square)) / self.count

    @property
    def size(self) -> float:
        """The root mean square."""
        return math.sqrt(max(self.square, 0))

    @property
    def spread(self) -> float:
        """The standard deviation, or the size if all values are alike."""
        deviation = math.sqrt(max(self.square - self.mean**2, 0))
        return deviation if deviation > 1e-3 * self.size else self.size


@dataclasses.dataclass
class Controller:
    """The controller of one limit's multiplier.

    Attributes:
      limit: The most that an episode may cost on average.
      aim: The cost that it steers to. It lies below the limit by what luck may add to the final score.
      integral: The multiplier while the cost is at the aim.
      error: The smoothed distance from the aim, in relative terms.
      side: 1 if that was last clearly above the aim, -1 if below, and 0 before either.
      has_crossed: Whether the cost has yet come from above to well below the aim.
      gain: The share of the gains that is in use.
      variance: That of an episode's cost, smoothed.
    """

    limit: float
    aim: float
    integral: float = 0.0
    error: float = 0.0
    side: int = 0
    has_crossed: bool = False
    gain: float = 1.0
    variance: float | None = None

    def standard_error(self, episodes: float) -> float:
        """Returns that of a mean cost over so many episodes."""
        return math.sqrt((self.variance or 0.0) / episodes)

    def update(
        self, costs: np.ndarray, length: float, judging: float, steps: Moments, rewards: Moments, gains: Lagrangian
    ) -> float:
        """Returns the multiplier after a check.

        Args:
          costs: `[tasks, episodes]`, each episode's sum.
          length: Their mean number of steps.
          judging: The number of episodes that the final score would have.
          steps: The costs of single steps in training.
          rewards: The same for the team's rewards.
          gains: The settings.
        """
        variance = float(np.mean(np.var(costs, axis=1, ddof=1)))
        before = variance if self.variance is None else self.variance
        self.variance = before + _VARIANCE_SMOOTHING * (variance - before)
        # Where even the cheapest steps would break the limit, only shorter episodes can keep it.
        room = self.limit - steps.least * length if self.limit > steps.least * length else max(self.limit, 0.0)
        self.aim = self.limit - min(_MARGIN * self.standard_error(judging), room / 2)
        if not steps.size:  # Training has met no cost, so there is nothing to charge.
            return 0.0

        # Errors are relative to how far the cost can move: to the least that is possible, or by each step's spread.
        cost, noise, reach = float(costs.mean()), 2 * self.standard_error(costs.size), steps.spread * length
        scale = max(min(room, reach) if room else 0.01 * reach, noise)
        # The first approach goes too far on purpose, so that the run has a safe policy to fall back on.
        target = self.aim - (0 if self.has_crossed else min(noise, room / 4))
        self.has_crossed |= self.side > 0 and cost <= target
        error = math.asinh((cost - target) / scale) if room or is_over(cost, self.limit) else _ERROR_WITHOUT_ROOM
        gain = self._follow(error, noise / scale)
        linear = _LINEAR_RANGE * (rewards.spread or 1.0) / steps.spread
        ceiling = _CEILING * (rewards.size or 1.0) / steps.spread

        def grown(multiplier: float, exponent: float) -> float:
            return float(np.clip((multiplier + linear) * math.exp(exponent) - linear, 0, ceiling))

        self.integral = grown(self.integral, gain * gains.integral_gain * float(np.clip(error, *_INTEGRATED)))
        return grown(self.integral, gain * gains.proportional_gain * self.error)

    def _follow(self, error: float, noise: float) -> float:
        """Takes in a check's relative error, and returns the share of the gains to answer it with."""
        self.error += _SMOOTHING * (error - self.error)
        side = int(np.sign(self.error)) if abs(self.error) > max(noise, _SMALLEST_SWING) else self.side
        has_overshot = side * self.side < 0 and (side < 0 or self.has_crossed)  # A first rise is the policy's own.
        self.gain = float(np.clip(self.gain * (_DAMPING if has_overshot else _RECOVERY), _LEAST_GAIN, 1))
        self.side = side
        return self.gain * (_GAIN_AT_AIM + (1 - _GAIN_AT_AIM) * min(abs(self.error) / _LARGE_ERROR, 1))
