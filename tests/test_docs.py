"""The examples in the README and the docs run, and so does the wheel."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tf_marl import environments, policies, serving

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", PAGES, ids=[page.stem for page in PAGES])
def test_a_pages_python_runs_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
    if "runs/spread/policy" in code:
        team = environments.Spread().team
        policy = policies.ActorPolicy(team.time_step_spec(), team.action_spec())
        serving.export(policy, "runs/spread/policy")
        serving.export(policy, "team.tflite", format="tflite")
    Path("page.py").write_text(code)
    runpy.run_path("page.py", run_name="__main__")


def test_the_wheel_trains_a_shipped_config_in_an_empty_folder(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__"))
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source], check=True)
    shipped = {path.name for path in (site / "tf_marl" / "gin_configs").glob("*.gin")}
    assert shipped == {path.name for path in (ROOT / "gin_configs").glob("*.gin")}
    work.mkdir()
    command = [sys.executable, site / "bin" / "tf-marl", "train", "happo_spread", "--root_dir", "run", "--steps", "1"]
    subprocess.run(command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert (work / "run" / "policy" / "saved_model.pb").exists()
