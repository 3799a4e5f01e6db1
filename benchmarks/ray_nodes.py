"""Collects on two hosts, and kills one of them. With --rates, times a collector and a learner instead.

    python benchmarks/ray_nodes.py
    python benchmarks/ray_nodes.py --rates happo --env mpe2.simple_spread_v4:parallel_env

Ray listens on every interface and calls outside servers, so all of this runs in a network namespace with no way out.
The second host is another one inside it. That needs Linux, root, `unshare`, `nsenter` and `ip`.
"""

import argparse
import contextlib
import itertools
import json
import os
import secrets
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

HEAD, PORT = "127.0.0.2", 6379
ADDRESS = f"{HEAD}:{PORT}"
# The two ends of a virtual cable.
FIRST_HOST, SECOND_HOST = "10.77.0.1", "10.77.0.2"
ADDRESS_OF_HOSTS = f"{FIRST_HOST}:{PORT}"
NAMESPACE = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_isolated(command: list[str], **options: object) -> subprocess.CompletedProcess:
    """Runs `command` with loopback alone, a home of its own, and Ray's reporting off."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "TMPDIR": home,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Shared by this cluster's nodes and its learner.
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",  # Or a stopped node would work on for half a minute.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        return subprocess.run([*NAMESPACE, *command], env=os.environ | settings, **options)


def require_isolation() -> None:
    interfaces = {name for _, name in socket.if_nameindex()}
    if os.environ.get("RAY_USAGE_STATS_ENABLED") != "0" or not interfaces <= {"lo", "left"}:
        raise SystemExit("Ray nodes start only under `run_isolated`.")


@contextlib.contextmanager
def node(ip: str, head: str | None = None, entering: Sequence[str] = ()) -> Iterator[subprocess.Popen]:
    """Runs a node with one CPU, which joins the address `head` or is a head itself. `entering` precedes its command."""
    require_isolation()
    role = [f"--address={head}"] if head else ["--head", f"--port={PORT}", "--include-dashboard=false"]
    command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", *role, f"--node-ip-address={ip}"]
    command += ["--num-cpus=1", "--num-gpus=0", '--resources={"TPU": 0}', "--object-store-memory=200000000"]
    env = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(bool(head)))}
    log = Path.home() / f"{ip}.log"
    with log.open("w") as output:
        process = subprocess.Popen([*entering, *command], env=env, stdout=output, stderr=output, cwd=Path.home())
    try:
        wait_for(lambda: "Ray runtime started" in log.read_text(), process, log.read_text)
        yield process
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def two_hosts(*hidden: Path) -> Iterator[Callable[[], None]]:
    """Runs a head here, and a node on a second host, which sees neither this home nor the folders `hidden`.

    It gives a function that cuts that host's cable and kills its processes.
    """
    require_isolation()
    with contextlib.ExitStack() as stack:
        command = ["unshare", "-n", "-m", "sh", "-c", "echo && exec sleep infinity"]
        host = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(host.kill)
        if not host.stdout.readline():
            raise SystemExit("Cannot make the namespaces of a second host.")
        entering = ["nsenter", "-t", str(host.pid), "-n", "-m"]

        def run(line: str, there: bool = False) -> None:
            subprocess.run([*entering * there, "sh", "-ec", line], check=True)

        run(f"ip link add name left type veth peer name right; ip link set right netns {host.pid}")
        run(f"ip address add {FIRST_HOST}/24 dev left; ip link set left up")
        run(f"ip address add {SECOND_HOST}/24 dev right; ip link set right up; ip link set lo up", there=True)
        for folder in *hidden, Path.home():
            run(shlex.join(["mount", "-t", "tmpfs", "tmpfs", str(folder)]), there=True)
        run("echo '{}' > ~/ray_bootstrap_config.yaml", there=True)
        stack.enter_context(node(FIRST_HOST))
        second = stack.enter_context(node(SECOND_HOST, ADDRESS_OF_HOSTS, entering))

        def kill() -> None:
            run("ip link set right down", there=True)
            for process in [first := psutil.Process(second.pid), *first.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

        yield kill


def wait_for(condition: Callable[[], bool], process: subprocess.Popen, report: Callable[[], str] = str) -> None:
    deadline = time.monotonic() + 900
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"{process.args} did not get that far. {report()}")
        time.sleep(0.1)


def kill_a_host(configs: list[str], env: str, steps: int) -> None:
    root = Path.home() / "run"

    def rows() -> list[dict]:
        text = (root / "metrics.jsonl").read_text() if (root / "metrics.jsonl").exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    command = [sys.executable, "-m", "tf_marl", "train", *configs, "--root_dir", root, "--env", env]
    command += ["--steps", str(steps), "--ray", ADDRESS_OF_HOSTS, "--workers", "2"]
    with two_hosts() as kill, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as training:
        wait_for(lambda: any(row["env_steps"] >= steps / 3 for row in rows()), training, training.stderr.read)
        kill()
        stopped_at = rows()[-1]["env_steps"]
        warnings = training.communicate()[1]
    seconds = [row["seconds"] for row in rows()]
    pause = max(after - before for before, after in itertools.pairwise(seconds))
    print(warnings, end="")
    print(f"Killed a host at {stopped_at:,} steps. The run reached {rows()[-1]['env_steps']:,}.")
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
    (rates if arguments.rates else kill_a_host)(arguments.configs, arguments.env, arguments.steps)


if __name__ == "__main__":
    main()
