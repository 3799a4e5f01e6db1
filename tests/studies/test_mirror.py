"""A run's directory on a node is copied home. The node is an object in this process, and the test plays its run."""

import contextlib
import json
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import pytest

from tests.training import tiny
from tf_marl import UsageError
from tf_marl.runs.directory import RunDirectory
from tf_marl.studies.remote import changes, node
from tf_marl.studies.remote.mirror import Mirror
from tf_marl.studies.remote.paths import Relocation

FIRST, SECOND, THIRD = (f"checkpoints/{step:012d}" for step in (1, 2, 3))


class Pair:
    """A run on a node, and its mirror at home. `read` lists the file and the size of each chunk that travelled."""

    def __init__(self, source, mirror, home):
        self.source, self.mirror, self.home = source, mirror, home
        self.there, self.read, self.before_read = Path(source.prefix(), "run"), [], lambda name: None
        source._finder, read = changes.ChangeFinder(self.there, source._held), source.read

        def counted(name, offset):
            self.before_read(name)
            self.read.append((name, len(content := read(name, offset))))
            return content

        source.read = counted

    def write(self, files, mode="w"):
        for name, text in files.items():
            (self.there / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.there / name).open(mode) as file:
                file.write(text)

    def save(self, folder, weights="weights"):
        self.write({f"{folder}/agent.data": weights, f"{folder}/checksums.json": "{}"})

    def update(self):
        self.read.clear()
        self.mirror.update(self.source._finder.changes(), self.source, Relocation(self.source.prefix(), ()))


def files(root):
    return {str(x.relative_to(root)): content for x, content in tiny.contents(root).items() if x.name != ".lock"}


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with contextlib.closing(node.Node()) as source, Mirror(tmp_path / "run") as mirror:
        yield Pair(source, mirror, tmp_path / "run")


@pytest.fixture
def pair(new):
    new.write({"run.json": '{"format": 3, "id": "a"}', "config.gin": "train.steps = 1\n", "metrics.jsonl": "one\n"})
    new.save(FIRST)
    new.update()
    return new


def test_a_run_appears_whole_once_it_has_its_config(new):
    new.write({"run.json": '{"format": 3}', "team.json": "{}", "fixed/0/saved_model.pb": ""})
    new.update()
    assert not new.home.exists()
    new.write({"config.gin": "", "metrics.jsonl": "one\n"})
    new.update()
    assert files(new.home) == files(new.there)


def test_only_what_has_changed_travels(pair):
    pair.update()
    assert pair.read == []
    pair.write({"metrics.jsonl": "two\n"}, "a")
    pair.save(SECOND)
    pair.update()
    assert sorted(pair.read) == [(f"{SECOND}/agent.data", 7), (f"{SECOND}/checksums.json", 2), ("metrics.jsonl", 4)]
    assert files(pair.home) == files(pair.there)


@pytest.mark.parametrize("text", ["ONE\nand more\n", "1\n"])
def test_a_file_that_is_written_over_is_not_taken_for_one_that_grew(pair, text):
    pair.write({"metrics.jsonl": text})
    pair.update()
    assert (pair.home / "metrics.jsonl").read_text() == text


def test_unfinished_writes_stay_and_a_callbacks_files_come(pair):
    pair.write({"checkpoints/.000000000002.partial-7/new/agent.data": "half", ".notes": "a", "videos/1.gif": "b"})
    pair.update()
    assert sorted(name for name, _ in pair.read) == [".notes", "videos/1.gif"]


def test_a_checkpoint_that_the_run_deletes_while_it_travels_arrives_whole(pair):
    pair.save(SECOND)
    expected = files(pair.there)
    pair.before_read = lambda _: shutil.rmtree(pair.there / SECOND, ignore_errors=True)
    pair.update()
    assert files(pair.home) == expected


def test_an_export_that_is_replaced_while_it_is_listed_is_not_mixed(pair, monkeypatch):
    def export(text):
        pair.write({"new/saved_model.pb": text, "new/variables/data": text})
        shutil.rmtree(pair.there / "best_policy", ignore_errors=True)
        (pair.there / "new").rename(pair.there / "best_policy")

    link, links = Path.hardlink_to, []

    def link_and_replace(path, target):
        link(path, target)
        links.append(path)
        if len(links) == 1:
            export("later")

    export("early")
    monkeypatch.setattr(Path, "hardlink_to", link_and_replace)
    pair.update()
    assert files(pair.home / "best_policy") == {"saved_model.pb": b"later", "variables/data": b"later"}


@pytest.mark.parametrize("last", ["run.json", f"{SECOND}/agent.data", f"{THIRD}/checksums.json"])
def test_a_transfer_that_breaks_off_leaves_the_run_as_it_was(pair, last):
    def lose_the_node(name):
        if name == last:
            raise RuntimeError("Lost.")

    before, pair.before_read = files(pair.home), lose_the_node
    pair.save(SECOND), pair.save(THIRD), shutil.rmtree(pair.there / FIRST)
    pair.write({"run.json": '{"format": 3, "checkpointed": true}'})
    with pytest.raises(RuntimeError, match="Lost"):
        pair.update()
    assert files(pair.home) == before


def test_old_checkpoints_go_and_the_users_files_stay(pair):
    pair.save(SECOND)
    pair.update()
    (pair.home / SECOND / "notes.txt").write_text("mine")
    pair.save(THIRD), shutil.rmtree(pair.there / FIRST), shutil.rmtree(pair.there / SECOND)
    pair.update()
    assert files(pair.home) == files(pair.there) | {f"{SECOND}/notes.txt": b"mine"}
    assert not (pair.home / FIRST).exists()


def test_a_large_checkpoint_takes_the_memory_of_a_few_chunks(pair, monkeypatch):
    monkeypatch.setattr(node, "CHUNK", 100_000)
    pair.save(SECOND, "x" * 10_000_000)
    tracemalloc.start()
    pair.update()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert files(pair.home) == files(pair.there)


def test_the_record_gets_the_paths_of_home(pair):
    lines = [f"train.data = '{pair.source.prefix()}/data/é.npz'", f"train.env = '{pair.source.prefix()}/~/a.py:make'"]
    pair.write({"config.gin": "\n".join(lines), "run.json": json.dumps({"format": 3, "config": lines})})
    pair.update()
    expected = ["train.data = '/data/é.npz'", "train.env = '~/a.py:make'"]
    assert (pair.home / "config.gin").read_text().split("\n") == expected
    assert RunDirectory(pair.home).manifest()["config"] == expected


def test_nobody_else_trains_in_a_mirrored_run(pair):
    with pytest.raises(UsageError, match="already training"), RunDirectory(pair.home).locked():
        pass


def test_a_node_removes_the_scratch_folders_that_nobody_holds(new, tmp_path):
    (abandoned := tmp_path / "tf_marl_run_1").joinpath("files").mkdir(parents=True)
    node.Node().close()
    assert not abandoned.exists()
    assert list(tmp_path.glob("tf_marl_run_*")) == [Path(new.source.prefix()).parent]
