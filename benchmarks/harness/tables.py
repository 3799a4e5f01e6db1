"""Makes Markdown tables from results, and puts them between the manual's markers."""

import itertools
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from benchmarks.harness import catalog, results
from benchmarks.harness.results import Result, Row

DOCS = catalog.ROOT / "docs"
MARKED = re.compile(r"(<!-- benchmark: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def show(value: Any, spec: str = "") -> str:
    """Formats a number, a list of them, a median with its range, or a mean with its error.

    Without `spec`, all get the decimals of the one that has the most.
    """
    if value is None or isinstance(value, str | bool):
        return "" if value is None else str(value)
    if isinstance(value, dict):
        value = {key: x for key, x in value.items() if key != "rounds"}
    numbers = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    spec = spec or f",.{max((len(str(x).partition('.')[2]) for x in numbers), default=0)}f"
    texts = ["never" if x is None else format(x, spec).replace("-", "−") for x in numbers]
    if not isinstance(value, dict):
        return ", ".join(texts)
    form = (
        "{mean} ± {error}"
        if "mean" in value
        else "{median} ({low} to {high})"
        if "median" in value
        else "{low} to {high}"
    )
    return form.format(**dict(zip(value, texts, strict=True)))


def table(name: str, benchmark: ModuleType, stored: list[Result]) -> str:
    """Returns the results as a table, in the order of the cases, with a line that says where they come from."""
    stored = sorted(stored, key=lambda result: list(benchmark.CASES).index(result["case"]))
    machines = list(dict.fromkeys(result["machine"] for result in stored))
    cells = getattr(benchmark, "cells", _measure_and_value)
    rows = [
        cells(result["case"], row) | ({"Machine": result["machine"]} if machines[1:] else {})
        for result in _with_seeds_joined(stored)
        for row in result["rows"]
    ]
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    commits = dict.fromkeys(str(result["commit"]) for result in stored)
    machine = "" if machines[1:] else f" Machine: {machines[0]}."
    caption = f"From `python -m benchmarks {name}`.{machine} Commit: {', '.join(commits)}."
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", caption])


def with_current_tables(page: str) -> str:
    """Returns a page's text with each marked table made from the stored results."""
    benchmarks = catalog.benchmarks()
    return MARKED.sub(lambda x: f"{x[1]}\n{table(x[2], benchmarks[x[2]], results.load(x[2]))}\n\n{x[3]}", page)


def rewrite_manual() -> None:
    for page in DOCS.glob("*.md"):
        if MARKED.search(text := page.read_text("utf-8")):
            page.write_text(with_current_tables(text), "utf-8")
    for name, benchmark in catalog.benchmarks().items():
        if hasattr(benchmark, "draw"):
            benchmark.draw(results.load(name), DOCS)


def _with_seeds_joined(stored: list[Result]) -> Iterator[Result]:
    """Makes one row of a case's rows that have a `seed`. Each of its values is a list, with an entry for each seed."""
    for _, group in itertools.groupby(stored, lambda result: result["case"]):
        of_case = list(group)
        rows = [row for result in of_case for row in result["rows"]]
        if "seed" not in rows[0]:
            yield from of_case
            continue
        rows.sort(key=lambda row: row["seed"])
        yield of_case[-1] | {"rows": [{key: [row[key] for row in rows] for key in rows[0]}]}


def _measure_and_value(case: str, row: Row) -> dict[str, str]:
    return {"Measure": row["measure"], "Value": show(row["value"])}
