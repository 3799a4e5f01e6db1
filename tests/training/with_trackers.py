"""Trains with the real clients, and reads back what they stored. `test_tracking.py` runs it in a network namespace."""

import contextlib
import gzip
import http.server
import io
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import filelock
import mlflow
import psutil
from wandb.proto.wandb_internal_pb2 import Record

from tests.training import tiny
from tf_marl import serving
from tf_marl.cli import main
from tf_marl.training._tracking import callback
from tf_marl.training._tracking.mlflow_tracker import MlflowTracker
from tf_marl.training._tracking.tracker import Files
from tf_marl.training._tracking.wandb_tracker import WandbTracker

SECRET = "hunter2secret"
ENV = """
import os, signal
import gin
from tests.training import tiny
from tf_marl.training import Callback

def make(token=None):
    return {"low": tiny.Noise, "hïgh (€)": lambda: tiny.Noise(offset=100.0)}

@gin.configurable
class Killer(Callback):
    def on_iteration_end(self, run):
        print(os.getcwd())
        run.log(_step=7, process=os.getpid())

    def on_metrics(self, run, row):
        if run.env_steps == int(os.environ.get("KILL_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
"""
CONFIG = f"""{tiny.CONFIG}
train.env = {f"{Path.cwd()}/private_env.py:make"!r}
train.callbacks = [@Killer()]
train.mode = 'eager'
Adapter.arguments = {{'token': {SECRET!r}}}
Averager.note = {SECRET!r}
PeriodicEvaluation.share = 0.5
"""
BOTH = "--track=mlflow", "--track=wandb"


class WandbServer(http.server.BaseHTTPRequestHandler):
    """Answers as much as the client needs to log to one run, and to resume it."""

    requests, history = [], []

    def receive(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.requests.append(f"{self.path} {self.headers} {body.decode(errors='replace')}")
        return body

    def answer(self, data):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def do_PUT(self):
        self.receive()
        self.answer({})

    def do_POST(self):
        request, data = json.loads(self.receive()), {"viewer": {"id": "1", "entity": "team", "flags": "{}"}}
        project = {"id": "1", "name": "tf_marl", "entity": {"id": "1", "name": "team"}}
        self.history += request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        if "upsertBucket" in request.get("query", ""):
            bucket = {"id": "1", "name": request["variables"]["name"], "project": project}
            data = {"upsertBucket": {"bucket": bucket}}
        elif "createRunFiles" in request.get("query", ""):
            names = request["variables"]["files"]
            files = [{"name": name, "uploadUrl": f"http://{self.headers['Host']}/{name}"} for name in names]
            data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        elif "RunResumeStatus" in request.get("query", ""):
            bucket = {"historyLineCount": len(self.history), "historyTail": json.dumps(self.history[-1:])}
            bucket |= {"id": "1", "eventsTail": "[]", "summaryMetrics": "{}", "config": "{}", "wandbConfig": '{"t": 1}'}
            bucket |= {"logLineCount": 0, "eventsLineCount": 0}
            data = {"model": project | {"bucket": bucket if self.history else None}}
        self.answer(data)

    def log_message(self, *arguments):
        pass


def command(root, steps, *options):
    return ["train", "config.gin", f"--root_dir={Path(root).absolute()}", f"--steps={steps}", *options]


def train(*arguments):
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        return {"code": main(command(*arguments)), "stderr": stderr.getvalue()}


def records_in(file):
    """Reads a `.wandb` file, which is a LevelDB log: blocks of 32 KiB, with a header before each piece of a record."""
    content, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        record, at = record + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def in_wandb(folder):
    def values(items):
        return {x.key or x.nested_key[0]: json.loads(x.value_json) for x in items}

    records = [x for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")) for x in records_in(file)]
    return {
        "runs": sorted({(x.run.run_id, x.run.project, x.run.display_name) for x in records if x.HasField("run")}),
        "rows": [values(x.history.item) for x in records if x.HasField("history")],
        "settings": values(item for x in records for item in x.config.update),
        "summary": values(item for x in records for item in x.summary.update),
        "kinds": sorted({x.WhichOneof("record_type") for x in records}),
        "text": "".join(map(str, records)) + text_in(Path(folder).glob("wandb/offline-run-*/files/**/*")),
    }


@mock.patch.dict(os.environ, MLFLOW_ALLOW_FILE_STORE="true")
def in_mlflow(experiment):
    client = mlflow.MlflowClient(Path("mlruns").absolute().as_uri())
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    info, data = runs[0].info, runs[0].data
    metrics = {name: [(x.step, x.value) for x in client.get_metric_history(info.run_id, name)] for name in data.metrics}
    # The store itself notes its own place in `meta.yaml`.
    files = (x for x in Path("mlruns").glob(f"*/{info.run_id}/**/*") if x.name != "meta.yaml")
    found = {"runs": len(runs), "status": info.status, "user": info.user_id, "text": text_in(files)}
    return found | {"metrics": metrics, "params": data.params, "tags": data.tags}


def text_in(files):
    return "".join(f"{x.name} {x.read_text(errors='replace')}" for x in files if x.is_file())


@mock.patch.dict(os.environ, MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_EXPERIMENT_NAME="names")
@mock.patch("tf_marl.training._tracking.mlflow_tracker._can_open_databases", lambda: False)
def without_a_database():
    """Makes `mlruns/`, which is MLflow's default from then on. The first start never learns its run's id."""
    files = Files(Path("awkward").absolute(), "mlflow")
    names = ["a/b", "a", "A", "€", "../up", "a//b", "/a", "b/.", "", " ", "é" * 200, "new\nline"]
    for steps in [1], [1, 2]:
        tracker = MlflowTracker(files, {"pr€y/Happo.epochs": len(steps)})
        tracker.send([{name: names.index(name) for name in names} | {"env_steps": step} for step in steps])
        files.write_state({"id": files.read_state()["id"]})
    return in_mlflow("names")


def killed_and_resumed():
    """Tracking begins at a resume, which is killed three rows after its checkpoint."""
    os.environ |= {"WANDB_MODE": "offline", "WANDB_PROJECT": "mine", "MLFLOW_EXPERIMENT_NAME": "mine"}
    train("first", 24)
    killed = subprocess.run(
        [sys.executable, "-m", "tf_marl", *command("first", 64, *BOTH)], env=os.environ | {"KILL_AT": "48"}
    )
    assert killed.returncode == -signal.SIGKILL
    for name in "mlflow", "wandb":  # Its senders go on.
        files = Files(Path("first"), name)
        while not files.read_state():
            threading.Event().wait(0.1)
        filelock.FileLock(files.lock).acquire().lock.release()
    before = {"mlflow": in_mlflow("mine"), "wandb": in_wandb(".")}
    ending = train("first", 64, *BOTH)
    stored = {"rows": tiny.rows("first"), "score": serving.provenance("first/policy")["score"]}
    return ending | stored | {"before": before, "mlflow": in_mlflow("mine"), "wandb": in_wandb(".")}


def unreachable_and_back():
    """MLflow's server never answers, and W&B's refuses. Later both work, and then W&B's loses the last two rows."""
    del os.environ["WANDB_MODE"], os.environ["WANDB_PROJECT"]
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), WandbServer, bind_and_activate=False)
    server.server_bind()
    os.environ |= {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "WANDB_API_KEY": "0" * 40}
    os.environ["MLFLOW_EXPERIMENT_NAME"] = "late"
    with socket.create_server(("127.0.0.1", 0)) as silent, mock.patch.object(callback, "_SECONDS_AT_END", 4):
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=uri):
            down = train("second", 32, *BOTH)
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    back = train("second", 32, *BOTH) | {
        "mlflow": in_mlflow("late"),
        "wandb": list(map(json.loads, WandbServer.history)),
    }
    del WandbServer.history[2:]
    longer = train("second", 48, "--track=wandb") | {"wandb": list(map(json.loads, WandbServer.history))}
    return {"down": down, "back": back, "longer": longer, "text": "".join(WandbServer.requests)}


def offline_after_a_crash():
    """The client's service dies in the second start, and the third passes other steps than the first."""
    os.environ |= {"WANDB_MODE": "offline", "WANDB_DIR": str(Path("third").absolute())}
    files = Files(Path("third").absolute(), "wandb")
    files.settings.parent.mkdir(parents=True)
    for steps, is_closed in ([10, 20, 30], True), ([10, 19, 29, 39], False), ([10, 19, 29, 39, 49], True):
        tracker = WandbTracker(files, {})
        tracker.send([{"env_steps": step} for step in steps])
        if is_closed:
            tracker.close("stopped", {}, steps[-1])
        else:
            (service,) = (x for x in psutil.Process().children() if x.name() == "wandb-core")
            service.kill()
    return in_wandb("third")["rows"]


if __name__ == "__main__":
    Path("private_env.py").write_text(ENV, "utf-8")
    Path("config.gin").write_text(CONFIG, "utf-8")
    Path("config-defaults.yaml").write_text(f"token:\n  value: {SECRET}\n")
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "remote", "add", "origin", f"https://example.invalid/{SECRET}.git"], check=True)
    scenarios = without_a_database, killed_and_resumed, unreachable_and_back, offline_after_a_crash
    results = {scenario.__name__: scenario() for scenario in scenarios}
    Path("results.json").write_text(json.dumps(results))
