"""In CI, the slow tests see the wheel and nothing of the checkout's package."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import tf_marl
from tests.wheel.commands import ROOT, WHEEL

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not WHEEL, reason="TF_MARL_WHEEL names no installed wheel")]

PACKAGE = Path(tf_marl.__file__).parent


@pytest.fixture(scope="module")
def packed():
    with zipfile.ZipFile(WHEEL) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if name.startswith("tf_marl/")}


def test_the_imported_package_is_the_wheels(packed):
    assert PACKAGE.parent.samefile(sysconfig.get_path("purelib"))
    assert not (ROOT / "tf_marl").exists(), "A subprocess that starts in the tests' root would import this copy."
    files = [path for path in PACKAGE.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in files} == packed


def test_the_wheel_holds_the_configs_and_the_type_marker(packed):
    configs = {f"tf_marl/gin_configs/{path.name}" for path in ROOT.glob("gin_configs/*.gin")}
    assert {name for name in packed if name.endswith(".gin")} == configs
    assert "tf_marl/py.typed" in packed


@pytest.mark.parametrize(
    "command", [[Path(sysconfig.get_path("scripts"), "tf-marl")], [sys.executable, "-m", "tf_marl"]]
)
def test_the_command_starts_in_an_empty_folder(command, tmp_path):
    assert "happo_spread" in subprocess.check_output([*command, "configs"], cwd=tmp_path, text=True)
