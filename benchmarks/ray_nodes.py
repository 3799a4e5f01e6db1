"""Trains on two Ray nodes, and stops one of them. With --rates, times a collector and a learner instead.

    python benchmarks/ray_nodes.py
    python benchmarks/ray_nodes.py --rates happo --env mpe2.simple_spread_v4:parallel_env

Ray listens on every interface and calls outside servers, so all of this runs in a network namespace that has only
loopback. That needs Linux, `unshare`, `ip`, and the right to make a namespace.
"""

import argparse
import contextlib
import itertools
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

HEAD, OTHER, PORT = "127.0.0.2", "127.0.0.3", 6379
ADDRESS = f"{HEAD}:{PORT}"
NAMESPACE = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_isolated(command: list[str], **options: object) -> subprocess.CompletedProcess:
    """Runs `command` with loopback alone, a home of its own, and Ray's reporting off."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Shared by this cluster's nodes and its learner.
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",  # Or a stopped node would work on for half a minute.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        return subprocess.run([*NAMESPACE, *command], env=os.environ | settings, **options)


def is_isolated() -> bool:
    return os.environ.get("RAY_USAGE_STATS_ENABLED") == "0" and {name for _, name in socket.if_nameindex()} == {"lo"}


@contextlib.contextmanager
def node(ip: str) -> Iterator[subprocess.Popen]:
    if not is_isolated():
        raise SystemExit("Ray nodes start only under `run_isolated`.")
    role = ["--head", f"--port={PORT}", "--include-dashboard=false"] if ip == HEAD else [f"--address={ADDRESS}"]
    command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", *role, f"--node-ip-address={ip}"]
    command += ["--num-cpus=1", "--num-gpus=0", '--resources={"TPU": 0}', "--object-store-memory=200000000"]
    env = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(ip != HEAD))}
    log = Path.home() / f"{ip}.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output, cwd=Path.home())
    try:
        wait_for(lambda: "Ray runtime started" in log.read_text(), process, log.read_text)
        yield process
    finally:
        process.terminate()
        process.wait()


def wait_for(condition: Callable[[], bool], process: subprocess.Popen, report: Callable[[], str] = str) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"{process.args} did not get that far. {report()}")
        time.sleep(0.1)


def stop_a_node(configs: list[str], env: str, steps: int) -> None:
    root = Path.home() / "run"

    def rows() -> list[dict]:
        text = (root / "metrics.jsonl").read_text() if (root / "metrics.jsonl").exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    command = [sys.executable, "-m", "tf_marl", "train", *configs, "--root_dir", root, "--env", env]
    command += ["--steps", str(steps), "--ray", ADDRESS, "--workers", "2"]
    with node(HEAD), node(OTHER) as other, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as training:
        wait_for(lambda: any(row["env_steps"] >= steps / 3 for row in rows()), training, training.stderr.read)
        other.terminate()
        stopped_at = rows()[-1]["env_steps"]
        warnings = training.communicate()[1]
    seconds = [row["seconds"] for row in rows()]
    pause = max(after - before for before, after in itertools.pairwise(seconds))
    print(warnings, end="")
    print(f"Stopped a node at {stopped_at:,} steps. The run reached {rows()[-1]['env_steps']:,}.")
    print(f"Collectors replaced: {warnings.count('was lost')}. The longest pause: {pause:.1f} s.")
    sys.exit(bool(training.returncode) or "was lost" not in warnings)


def rates(configs: list[str], env: str, steps: int) -> None:
    """Times the two halves of each iteration of a run with one collector, which take turns."""
    from tf_marl import training
    from tf_marl.distributed import RayDriver

    moments, collect = [], RayDriver.run

    def timed(driver: RayDriver) -> object:
        began, rollout = time.perf_counter(), collect(driver)
        moments.append((began, time.perf_counter(), int((~rollout.is_boundary()[:, :-1]).numpy().sum())))
        return rollout

    RayDriver.run = timed
    with node(HEAD), training.configured(*configs):
        training.train(Path.home() / "run", env=env, steps=steps, ray=ADDRESS, workers=1)
    began, ended, sizes = zip(*moments[len(moments) // 2 :], strict=True)
    collecting = statistics.median(end - start for start, end in zip(began, ended, strict=True))
    learning = statistics.median(start - end for start, end in zip(began[1:], ended[:-1], strict=True))
    size = statistics.mean(sizes)
    print(f"One collector: {size / collecting:,.0f} steps/s. The learner: {size / learning:,.0f} steps/s.")
    print(f"The learner keeps up with {collecting / learning:.1f} collectors.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="*", default=["happo"])
    parser.add_argument("--env", default="mpe2.simple_spread_v4:parallel_env")
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--rates", action="store_true")
    arguments = parser.parse_args()
    if os.environ.get("RAY_USAGE_STATS_REPORT_URL") != "disabled://":
        sys.exit(run_isolated([sys.executable, *sys.argv]).returncode)
    (rates if arguments.rates else stop_a_node)(arguments.configs, arguments.env, arguments.steps)


if __name__ == "__main__":
    main()
