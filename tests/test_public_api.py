"""The public surface changes only on purpose, and the API reference shows all of it."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import gin
import pytest

import tf_marl

ROOT = Path(__file__).parents[1]
API = runpy.run_path(str(ROOT / "scripts" / "public_api.py"))


def public_names():
    """Returns the full name of each public object and member."""
    names = []
    for module, body in re.findall(r"^\[(tf_marl.*)\]\n((?:.+\n)*)", API["listing"](), re.MULTILINE):
        for owner, members in re.findall(r"^(\w+).*\n((?:  .*\n)*)", body, re.MULTILINE):
            names += [f"{module}.{owner}{member}" for member in ["", *re.findall(r"^  (\.\w+)", members, re.MULTILINE)]]
    return names


def test_the_committed_file_is_current():
    advice = f"If the change is meant, and breaks no user's code or stored config, run: {API['COMMAND']}"
    assert API["listing"]().splitlines() == API["LISTING"].read_text("utf-8").splitlines(), advice


def test_every_module_without_an_underscore_is_public_or_known_not_to_be():
    children = Path(tf_marl.__file__).parent.iterdir()
    modules = {x.stem for x in children if x.suffix == ".py" or (x / "__init__.py").exists()}
    others = {name for name in modules if name[0] != "_" and f"tf_marl.{name}" not in API["surface"]()}
    assert others == {"config", "data", "runs", "seats"}


def test_gin_knows_the_optimizers_of_keras_but_not_its_base_classes():
    API["configurables"]()
    known = {name.removeprefix("keras.") for name, _ in gin.config._REGISTRY.items() if name.startswith("keras.")}
    assert {"optimizers.Adam", "optimizers.schedules.CosineDecay", "activations.gelu"} <= known
    assert not {"optimizers.Optimizer", "optimizers.schedules.LearningRateSchedule", "activations.get"} & known


def test_a_gin_name_is_the_public_path_of_what_it_configures():
    """A stored config may hold any part of it, and must load after private modules have moved."""
    assert not {*API["configurables"]()} - {*public_names()}


def test_every_public_name_has_a_docstring():
    bare = []
    for name in public_names():
        value = tf_marl
        for part in name.split(".")[1:]:
            value = getattr(value, part, None)
        # The class's own docstring covers attributes, and what calling an instance does.
        is_code = inspect.isclass(value) or inspect.isfunction(value) or isinstance(value, property)
        # A dataclass or a namedtuple without one gets its signature in its place.
        if is_code and part != "__call__" and (value.__doc__ or f"{part}(").startswith(f"{part}("):
            bare.append(name)
    assert not bare


@pytest.mark.slow
def test_the_reference_shows_every_public_name_and_no_other_without_tensorflow(tmp_path):
    pytest.importorskip("mkdocstrings")
    build = "import sys; sys.modules['tensorflow'] = None; from mkdocs.__main__ import cli; cli()"
    subprocess.run([sys.executable, "-c", build, "build", "--strict", "--site-dir", tmp_path], cwd=ROOT, check=True)
    page, public = (tmp_path / "api" / "index.html").read_text("utf-8"), {*public_names()}
    sections = dict(re.findall(r'<h\d id="(tf_marl[\w.]*)"(.*?)(?=<h\d id=|\Z)', page, re.DOTALL))
    assert not {*sections} - public - {*API["surface"]()}
    # An attribute has no heading. Its class lists it.
    without_heading = (name.rpartition(".") for name in public - {*sections})
    assert not [(x, name) for x, _, name in without_heading if f"<code>{name}</code>" not in sections.get(x, "")]
