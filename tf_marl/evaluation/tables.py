"""Numbers and tables as text. A name in a cell is never taken for markup, a command or a formula."""

import csv
import html
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tabulate import tabulate

from tf_marl.evaluation.statistics import MeanInterval

Table = Sequence[Sequence[str]]

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the `\\` that ends a row, these would be its options.
    "[": "{[}",
    "*": "{*}",
}


def significant(*values: float, decimals: int = 3) -> list[str]:
    """Writes the values with the same number of decimals: enough for three digits, and to tell the values apart."""
    largest, spread = max(map(abs, values)), max(values) - min(values)
    if largest and math.isfinite(largest):
        magnitude = math.floor(math.log10(largest))
        wanted = max(2 - magnitude, 1 - math.floor(math.log10(spread)) if spread > 1e-6 * largest else -magnitude)
        if not -6 <= magnitude < 15:
            return [f"{value:.{wanted + magnitude}e}" for value in values]
        decimals = max(decimals, wanted)
    return [f"{value:z.{decimals}f}" for value in values]


def mean_and_interval(estimate: MeanInterval, decimals: int = 3, share: bool = False) -> tuple[str, str]:
    """Writes a value, and its interval as "1.2 to 3.4", or as "" if it has none. A `share` gets two decimals."""
    numbers = [number for number in estimate if number is not None]
    mean, *ends = [f"{number:z.2f}" for number in numbers] if share else significant(*numbers, decimals=decimals)
    return mean, " to ".join(ends)


def with_interval(estimate: MeanInterval, share: bool = False) -> str:
    """Writes a value with its interval, if it has one, as in "2.30 (1.20 to 3.40)"."""
    mean, interval = mean_and_interval(estimate, decimals=0, share=share)
    return f"{mean} ({interval})" if interval else mean


def printable(text: str) -> str:
    """Returns the text, or its `repr` if it holds control characters."""
    return text if text.isprintable() else repr(text)


def _markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return html.escape(escaped, quote=False)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


# Tabulate's name for each format, and its escaping. Tabulate escapes no Markdown, and only part of LaTeX.
_FORMATS: dict[str, tuple[str, Callable[[str], str]]] = {
    "text": ("plain", str),
    "markdown": ("pipe", _markdown),
    "latex": ("latex_raw", _latex),
}


def format_table(table: Table, names: int = 1, format: str = "text") -> str:
    """Lays out a table whose first row is the head, and whose first `names` columns hold names."""
    style, escape = _FORMATS[format]
    head, *rows = ([escape(printable(cell)) for cell in row] for row in table)
    alignment = ["left"] * names + ["right"] * (len(head) - names)
    return tabulate(rows, head, style, disable_numparse=True, colalign=alignment)


def format_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Writes rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    file = io.StringIO()
    for row in rows:
        cells = (f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x for x in row)
        csv.writer(file, lineterminator="\n").writerow(printable(x) if isinstance(x, str) else x for x in cells)
    return file.getvalue().removesuffix("\n")
