import shutil

import pytest

from tests.training import tiny
from tf_marl import training


@pytest.fixture(scope="session")
def run():
    """Trains the tiny agent, with further bindings."""

    def run(root, *bindings, **arguments):
        with training.configured(bindings=[tiny.CONFIG, *bindings]):
            return training.train(root, **arguments)

    return run


@pytest.fixture(scope="session")
def finished(run, tmp_path_factory):
    """A run that tests only read. It has two checkpoints."""
    root = tmp_path_factory.mktemp("finished") / "run"
    run(root, "Checkpointing.seconds = 0")
    return root


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")
