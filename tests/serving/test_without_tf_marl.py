import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.serving.cases import MIXED, actor, live, simple_team
from tf_marl import networks
from tf_marl.distributions import ActionValues, Squashed
from tf_marl.policies import GreedyPolicy
from tf_marl.serving import export

ODD_NAMES = "0", "A", "a", "[é]", "zed"


def listed(named):
    return {name: [value.tolist(), value.dtype.name] for name, value in named.items()}


def play_outside(jobs, folder):
    """Each job's outputs in another process, beside the live policy's. A job is (path, signature, episodes)."""
    requests = {}
    for name, (path, signature, episodes) in jobs.items():
        requests[name] = {"path": str(path), "signature": signature, "episodes": []}
        for episode in episodes:
            zeros = {key: np.zeros_like(value) for key, value in episode[0][1].items() if key.endswith("__state")}
            requests[name]["episodes"].append(([listed(inputs) for inputs, _ in episode], listed(zeros)))
    (folder / "jobs.json").write_text(json.dumps(requests))
    script = Path(__file__).with_name("outsider.py")
    subprocess.run([sys.executable, script, folder / "jobs.json", folder / "results.json"], check=True, cwd=folder)
    results = json.loads((folder / "results.json").read_text())
    return {
        name: [
            (got, wanted)
            for played, episode in zip(results[name], episodes, strict=True)
            for got, (_, wanted) in zip(played, episode, strict=True)
        ]
        for name, (_, _, episodes) in jobs.items()
    }


def assert_same(pairs):
    for got, wanted in pairs:
        assert got.keys() == wanted.keys()
        for name, value in wanted.items():
            np.testing.assert_allclose(np.array(*got[name]), value, atol=1e-4, err_msg=name, strict=True)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    mixed, odd = actor(MIXED, memory=networks.Memory(size=4)), actor(simple_team(*ODD_NAMES))
    export(GreedyPolicy(mixed), folder / "team")
    export(GreedyPolicy(mixed), folder / "one", agent="scout 2")
    export(GreedyPolicy(mixed), folder / "team.tflite", format="tflite")
    export(odd, folder / "odd")
    episodes = [live(mixed, batch, steps=10) for batch in (1, 7)]

    def own(named):
        return {name: value for name, value in named.items() if name.startswith(("scout_2__", "task_id"))}

    jobs = {
        "team": (folder / "team", "serving_default", episodes),
        "sample": (folder / "team", "sample", [live(mixed, 7, steps=2, seed=[3, 4])]),
        "one agent": (folder / "one", "serving_default", [[tuple(map(own, step)) for step in x] for x in episodes]),
        "litert": (folder / "team.tflite", "serving_default", episodes),
        "odd names": (folder / "odd", "serving_default", [live(odd, 7)]),
    }
    return play_outside(jobs, folder)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["team", "sample", "one agent", "litert", "odd names"])
def test_an_export_gives_the_live_actions(played, job):
    assert_same(played[job])


@pytest.mark.slow
def test_outputs_go_by_the_names_of_the_contract(played):
    actions = "Scout_1__action", "scout_2__action", "arm__action__grip", "arm__action__push"
    assert set(played["team"][0][0]) == {*actions, "Scout_1__state", "scout_2__state", "arm__state"}
    assert set(played["odd names"][0][0]) == {"0__action", "A__action", "a__action", "_____action", "zed__action"}


@pytest.mark.long
def test_litert_runs_every_kind_of_network(tmp_path):
    team = simple_team(tasks=("x", "y"))
    models = networks.Care, networks.Film, networks.MultiHead, networks.SoftModularization, networks.TaskEmbedding
    policies = {model.__name__: actor(team, model=model()) for model in models} | {
        "shared": actor(MIXED, Squashed(), share_weights=True, memory=networks.Memory("lstm", 4)),
        "values": actor(simple_team(*ODD_NAMES[:3]), ActionValues(), model=networks.Mlp([8], layer_norm=True)),
    }
    jobs = {}
    for name, policy in policies.items():
        export(policy, tmp_path / f"{name}.tflite", format="tflite")
        jobs[name] = tmp_path / f"{name}.tflite", "serving_default", [live(policy, batch, 2) for batch in (1, 7)]
    for pairs in play_outside(jobs, tmp_path).values():
        assert_same(pairs)


@pytest.mark.long
def test_saved_model_cli_runs_an_export(tmp_path):
    policy = actor(simple_team("1st", "Second"))
    export(policy, tmp_path / "policy")
    ((inputs, outputs),) = live(policy, 7)
    np.savez(tmp_path / "inputs.npz", **inputs)
    options = "--dir policy --tag_set serve --signature_def serving_default --outdir out --inputs"
    feeds = ";".join(f"{name}=inputs.npz[{name}]" for name in inputs)
    command = [sys.executable, "-m", "tensorflow.python.tools.saved_model_cli", "run", *options.split(), feeds]
    subprocess.run(command, check=True, cwd=tmp_path)
    np.testing.assert_equal({file.stem: np.load(file) for file in (tmp_path / "out").iterdir()}, outputs)
