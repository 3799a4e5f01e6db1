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
