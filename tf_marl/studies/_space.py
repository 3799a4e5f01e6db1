"""The parameters of a search, each written as `PARAMETER = SPACE`."""

import dataclasses
import math
import re
from typing import Any

from gin.config_parser import BindingStatement

from tf_marl._errors import UsageError, require_choice
from tf_marl.config import gin_text

_LINE = re.compile(r"\s*([\w./]+)\s*=\s*(\w+)\s*\((.*)\)\s*", re.DOTALL)
_KINDS = "log", "uniform", "int", "choice"
_FORM = "PARAMETER = SPACE, where SPACE is log(a, b), uniform(a, b), int(a, b) or choice(x, y, ...)"


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A setting, and the values that a search may give it.

    Attributes:
      name: As gin spells it.
      kind: "log", "uniform", "int" or "choice".
      values: The ends of the range, or the choices.
      is_whole: Whether the range has only whole numbers.
    """

    name: str
    kind: str
    values: tuple[Any, ...]
    is_whole: bool = False

    def __str__(self) -> str:
        return f"{self.name} = {self.space}"

    @property
    def space(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self.values))})"

    def binding(self, value: Any) -> str:
        return f"{self.name} = {value!r}"

    def suggest(self, trial: Any) -> Any:
        """Returns the value in one of Optuna's trials, which draws it on the first call."""
        if self.kind == "choice":
            last = len(self.values) - 1
            if all(map(_is_number, self.values)):  # As a range, since neighbouring numbers do alike.
                return self.values[trial.suggest_int(self.name, 0, last)]
            return self.values[trial.suggest_categorical(self.name, range(last + 1))]
        low, high = self.values
        if self.is_whole:
            return trial.suggest_int(self.name, low, high, log=self.kind == "log")
        value = trial.suggest_float(self.name, low, high, log=self.kind == "log")
        scale = min(value, high - low) if self.kind == "log" else high - low
        return min(max(round(value, 2 - math.floor(math.log10(scale))), low), high)  # Three digits are enough to read.

    def whole(self) -> "Parameter":
        """Returns the same range, with only its whole numbers."""
        if any(value % 1 for value in self.values):
            raise UsageError(f"In `{self}`, the ends must be whole numbers.")
        return dataclasses.replace(self, values=tuple(map(int, self.values)), is_whole=True)


def parse_parameter(line: str) -> Parameter:
    """Reads `PARAMETER = SPACE`. The values are written as in gin."""
    if not (isinstance(line, str) and (match := _LINE.fullmatch(line))):
        raise UsageError(f"A parameter to search is written {_FORM}. Got {line!r}.")
    name, kind, arguments = match.groups()
    require_choice("kind of space", kind, _KINDS)
    statement, *others = gin_text.parse(f"{name} = [{arguments}]", "")
    if others or not isinstance(statement, BindingStatement):
        raise UsageError(f"Give each parameter its own --search. Got {line!r}.")
    values = statement.value
    if kind == "choice":
        if not len(values) == len(set(map(repr, values))) > 1:
            raise UsageError(f"In `{line}`, give at least two values, each once. --gin_param fixes a single one.")
        return Parameter(name, kind, tuple(sorted(values) if all(map(_is_number, values)) else values))
    if not (len(values) == 2 and all(map(_is_number, values)) and values[0] < values[1]):
        raise UsageError(f"In `{line}`, give two finite numbers, the smaller one first.")
    if kind == "log" and values[0] <= 0:
        raise UsageError(f"In `{line}`, both ends must be above 0. uniform(a, b) takes any.")
    parameter = Parameter(name, kind, tuple(map(float, values)))
    return parameter.whole() if kind == "int" else parameter


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
