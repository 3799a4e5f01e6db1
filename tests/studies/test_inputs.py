"""What a run needs reaches its node, and nothing else does. The node is an object in this process."""

import contextlib
import json
import tempfile
from pathlib import Path

import pytest

from tf_marl import UsageError
from tf_marl.studies.remote import node
from tf_marl.studies.remote.inputs import Inputs


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home/project").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home/project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "home"


@pytest.fixture
def target(home):
    with contextlib.closing(node.Node()) as made:
        yield made


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def command(*bindings, configs=("happo",)):
    return ["train", "--seed=1", "--root_dir=runs/a", *(f"--gin_param={x}" for x in bindings), *configs]


def sent(target, home, words):
    """Returns the node's copy of `home`, the files in it, and the command there."""
    relocation, there = Inputs(words).send(target), Path(f"{target.prefix()}{home}")
    names = {str(x.relative_to(there)) for x in there.rglob("*") if x.is_file()}
    return there, names, [*map(relocation.argument, words)]


def test_a_file_comes_with_what_it_imports_and_names(target, home):
    source = "import json, numpy, tf_marl, walls\ndef make():\n    from doors import lock\n    open('map.txt')"
    write({"sims/maze.py": source, "sims/walls.py": "", "sims/map.txt": "", "sims/unused.py": "", "big.bin": ""})
    write({"doors/lock.py": "ENTRY = 'keys:Key'", "doors/sizes.csv": "", "keys.py": "", "level.txt": ""})
    _, names, _ = sent(target, home, command("train.env = 'sims/maze.py:make'", "Maze.level = 'level.txt'"))
    own = "sims/maze.py sims/walls.py sims/map.txt doors/lock.py doors/sizes.csv keys.py level.txt"
    assert names == {f"project/{name}" for name in own.split()}


def test_a_package_comes_whole_but_for_runs_and_what_rayignore_lists(target, home, monkeypatch):
    monkeypatch.syspath_prepend(home / "lib")
    package = {"__init__.py": "", "a/b.txt": "", ".gitignore": "*.txt", ".rayignore": "videos/\n*.log"}
    left = {"videos/1.mp4": "", "a/c.log": "", "old/run.json": "", "old/team.json": "", "__pycache__/a.pyc": ""}
    write({home / "lib/depot" / name: text for name, text in (package | left).items()})
    words = command("import depot.yards")
    assert sent(target, home, words)[1] == {f"lib/depot/{name}" for name in package}
    assert Inputs(words).code.imports == {home / "lib"}


def test_absolute_paths_lead_to_the_copies(target, home):
    base = f"# It's {home}.\ntrain.data = %log\nlog = '~/logs/é.npz'\nSim.licence = '{home}/licence'\n"
    write({home / "base.gin": base, home / "logs/é.npz": "log", home / "licence": "", home / "bot.py": ""})
    write({"only.gin": f'include "{home}/base"', "middle.gin": "include 'only.gin'"})
    fixed = f"train.fixed = {{'a': '{home}/bot.py:act', 'b': 'random'}}"
    there, names, words = sent(target, home, command(fixed, configs=["happo", f"{home}/project/middle.gin"]))
    assert names == {"base.gin", "logs/é.npz", "bot.py", "project/only.gin", "project/middle.gin"}
    assert words == command(fixed.replace(str(home), str(there)), configs=["happo", f"{there}/project/middle.gin"])
    assert (there / "project/only.gin").read_text() == f'include "{there}/base"'
    assert (there / "base.gin").read_text() == base.replace("~", f"{target.prefix()}/~")
    assert Path(target.prefix(), "~/logs/é.npz").resolve() == there / "logs/é.npz"


def test_a_log_with_a_colon_in_its_name_and_a_fixed_export_come(target, home):
    write({home / "12:30.npz": "", home / "rival/saved_model.pb": "", home / "rival/variables/data": ""})
    words = command("train.data = '../12:30.npz'", "train.fixed = {'a': '../rival'}")
    assert sent(target, home, words)[1] == {"12:30.npz", "rival/saved_model.pb", "rival/variables/data"}


def test_a_link_leads_where_it_does_at_home(target, home):
    write({home / "disk/parent/run.json": '{"format": 3}', home / "disk/parent/config.gin": "import agents"})
    write({"agents.py": "", home / "disk/parent/.lock": ""})
    Path("parent").symlink_to(home / "disk/parent")
    there, names, _ = sent(target, home, command("train.init_from = 'parent'", configs=["parent/config.gin"]))
    assert names == {"disk/parent/run.json", "disk/parent/config.gin", "project/agents.py"}
    assert (there / "project/parent").resolve() == there / "disk/parent"
    assert (there / "project/parent/config.gin").read_text() == "import agents"


def test_a_run_that_has_begun_is_sent_in_chunks_with_the_log_that_it_names(target, home, monkeypatch):
    monkeypatch.setattr(node, "CHUNK", 500)
    line, weights = f"train.data = '{home}/é.npz'", "0123456789" * 200
    write({"runs/a/run.json": json.dumps({"format": 3, "config": [line]}), "runs/a/config.gin": line})
    write({"runs/a/checkpoints/1/replay": weights, "runs/b/team.json": "", home / "é.npz": ""})
    sizes, receive = [], target.write
    target.write = lambda pieces: (sizes.append(sum(len(x.content) for x in pieces)), receive(pieces))
    there, names, _ = sent(target, home, command())
    assert names == {"é.npz", *(f"project/runs/a/{x}" for x in ("run.json", "config.gin", "checkpoints/1/replay"))}
    assert (max(sizes), (there / "project/runs/a/checkpoints/1/replay").read_text()) == (500, weights)
    assert (there / "project/runs/a/config.gin").read_text() == f"train.data = '{there}/é.npz'"
    assert json.loads((there / "project/runs/a/run.json").read_text())["config"] == [f"train.data = '{there}/é.npz'"]


def test_a_run_has_a_thread_for_each_worker(home):
    assert [Inputs(command(f"tf_marl.training.train.workers = {x}")).threads for x in (0, 3)] == [1, 3]


def test_only_a_tracker_in_use_gets_its_variables(home, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "mazes")
    assert Inputs(command("train.track = ['wandb']")).variables["WANDB_PROJECT"] == "mazes"
    assert Inputs(command()).variables == {}


@pytest.mark.parametrize("uri", ["", "sqlite:///mlflow.db"])
def test_an_mlflow_store_that_would_stay_on_the_node_is_refused(home, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(UsageError, match="MLFLOW_TRACKING_URI"):
        Inputs(command("train.track = 'mlflow'"))
