"""Runs benchmarks, stores their results in benchmarks/results, and makes the manual's tables from those."""

import argparse
import inspect
import sys
import traceback
import typing
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.harness import catalog, results, tables

# With one of these options, a result is not that of the case as the manual describes it.
TRIALS = {"tiny", "export", "gin_param"}


def options_of(benchmark: ModuleType) -> dict[str, inspect.Parameter]:
    """Returns the parameters of `measure` after the case. Each is a flag."""
    return dict(list(inspect.signature(benchmark.measure).parameters.items())[1:])


def build_parser(benchmarks: dict[str, ModuleType]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, allow_abbrev=False)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run; with none, all are listed")
    parser.add_argument("--cases", nargs="+", metavar="CASE", help="run only these")
    parser.add_argument("--no_store", action="store_true", help="only print the results")
    parser.add_argument("--tables", action="store_true", help="rewrite the manual's tables from the stored results")
    group = parser.add_argument_group("options of single benchmarks", argument_default=argparse.SUPPRESS)
    for name, option in sorted({k: v for each in benchmarks.values() for k, v in options_of(each).items()}.items()):
        kind = (*typing.get_args(option.annotation), option.annotation)[0]
        is_list = isinstance(option.default, tuple)
        how: dict[str, Any] = (
            {"action": "store_true"} if kind is bool else {"type": kind, "nargs": "+" * is_list or None}
        )
        takers = ", ".join(key for key, each in benchmarks.items() if name in options_of(each))
        group.add_argument(f"--{name}", help=takers, **how)
    return parser


def describe(name: str, benchmark: ModuleType) -> str:
    flags = " ".join(f"--{option}" for option in options_of(benchmark))
    lines = [f"{name}: {inspect.getdoc(benchmark)}".replace("\n\n", "\n"), f"Cases: {' '.join(benchmark.CASES)}"]
    return "\n".join(lines + [f"Options: {flags}"] * bool(flags)).replace("\n", "\n    ")


def command(name: str, case: str, options: dict[str, Any]) -> list[str]:
    """Returns the command that measures one case again. A path means nothing elsewhere, so it is left as a name."""
    words = ["python", "-m", "benchmarks", name, "--cases", case]
    for option, value in options.items():
        values = [] if value is True else value if isinstance(value, list) else [value]
        words += [f"--{option}", *(option.upper() if isinstance(x, Path) else str(x) for x in values)]
    return words


def run(name: str, benchmark: ModuleType, case: str, options: dict[str, Any], store: bool) -> bool:
    """Measures one case, and returns whether that worked. A failure does not stop the cases after it."""
    options = {key: value for key, value in options.items() if key in options_of(benchmark)}
    origin = results.origin(command(name, case, options))
    try:
        result = {"case": case, **origin, "rows": list(benchmark.measure(case, **options))}
    except Exception:
        traceback.print_exc()
        return False
    if store and not TRIALS & {*options}:
        results.save(name, result)
    print(tables.table(name, benchmark, [result]), end="\n\n", flush=True)
    return True


def main(argv: list[str] | None = None) -> None:
    benchmarks = catalog.benchmarks()
    parser = build_parser(benchmarks)
    options = vars(parser.parse_args(argv))
    names, cases, no_store, rewrite = (options.pop(key) for key in ("names", "cases", "no_store", "tables"))
    if unknown := [name for name in names if name not in benchmarks]:
        parser.error(f"there is no benchmark {unknown[0]!r}. There are: {', '.join(benchmarks)}")
    jobs = [(name, case) for name in names for case in benchmarks[name].CASES if not cases or case in cases]
    if unknown := sorted({*(cases or ())} - {case for _, case in jobs}):
        parser.error(f"none of the named benchmarks has the case {unknown[0]!r}")
    taken = {key: option for name in names for key, option in options_of(benchmarks[name]).items()}
    if unknown := sorted({*options} - {*taken}):
        parser.error(f"none of the named benchmarks takes --{unknown[0]}")
    for name in names:
        for key, option in options_of(benchmarks[name]).items():
            if option.default is option.empty and key not in options:
                parser.error(f"{name} needs --{key}")
    if not (names or rewrite):
        print("\n".join(describe(*each) for each in benchmarks.items()))
    failed = [f"{name} {case}" for name, case in jobs if not run(name, benchmarks[name], case, options, not no_store)]
    if rewrite:
        tables.rewrite_manual()
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
