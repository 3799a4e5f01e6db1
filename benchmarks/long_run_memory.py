"""The peak memory of a long run against that of a short one, each from the start to the export.

python benchmarks/long_run_memory.py
"""

import argparse
import os
import subprocess
import sys
import tempfile


def peak_megabytes(configs: list[str], steps: int) -> float:
    with tempfile.TemporaryDirectory() as root:
        command = [sys.executable, "-m", "tf_marl", "train", *configs, "--root_dir", root, "--steps", str(steps)]
        process = subprocess.Popen(command)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"The run of {steps:,} steps exited with {process.returncode}.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["happo_spread"])
    parser.add_argument("--short", type=int, default=1_000_000)
    parser.add_argument("--long", type=int, default=10_000_000)
    arguments = parser.parse_args()
    short, long = (peak_megabytes(arguments.configs, steps) for steps in (arguments.short, arguments.long))
    print(f"Peak memory: {short:,.0f} MB at {arguments.short:,} steps, {long:,.0f} MB at {arguments.long:,} steps.")
    print(f"The long run needs {long / short - 1:+.1%}. The limit is 5%.")
    sys.exit(long > 1.05 * short)


if __name__ == "__main__":
    main()
