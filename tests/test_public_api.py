"""The public surface changes only on purpose."""

import runpy
from pathlib import Path

import gin
import pytest

import tf_marl

API = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "public_api.py"))


@pytest.mark.parametrize(("path", "build"), [("LISTING", "listing"), ("REFERENCE", "reference")])
def test_the_committed_file_is_current(path, build):
    advice = f"If the change is meant, and breaks no user's code or stored config, run: {API['COMMAND']}"
    assert API[build]().splitlines() == API[path].read_text("utf-8").splitlines(), advice


def test_every_module_without_an_underscore_loads_on_first_use():
    children = Path(tf_marl.__file__).parent.iterdir()
    modules = {x.stem for x in children if x.suffix == ".py" or (x / "__init__.py").exists()}
    assert {name for name in modules if name[0] != "_"} - set(tf_marl.__all__) == {"cli"}


def test_no_package_has_a_public_module_inside():
    files = Path(tf_marl.__file__).parent.glob("*/**/*.py")
    assert not [file for file in files if file.name[0] != "_"]


def test_gin_knows_the_optimizers_of_keras_but_not_its_base_classes():
    API["configurables"]()
    known = {name.removeprefix("keras.") for name, _ in gin.config._REGISTRY.items() if name.startswith("keras.")}
    assert {"optimizers.Adam", "optimizers.schedules.CosineDecay", "activations.gelu"} <= known
    assert not {"optimizers.Optimizer", "optimizers.schedules.LearningRateSchedule", "activations.get"} & known


def test_a_gin_name_is_the_public_path_of_what_it_configures():
    """A stored config may hold any part of it, and must load after private modules have moved."""
    public = {f"{module.__name__}.{entry.name}" for module, entries in API["surface"]().items() for entry in entries}
    assert not set(API["configurables"]()) - public


def test_every_public_name_has_a_docstring():
    entries = [entry for entries in API["surface"]().values() for entry in entries]
    # A dataclass or a namedtuple without one gets its signature in its place.
    bare = [entry.name for entry in entries if not entry.doc or entry.doc.startswith(f"{entry.name}(")]
    # The class's own docstring covers constants, and what calling an instance does.
    members = [
        (entry.name, x) for entry in entries for x in entry.members if "=" not in x.name and x.name != "__call__"
    ]
    assert not bare + [f"{owner}.{member.name}" for owner, member in members if not member.doc]
