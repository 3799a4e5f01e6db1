import pytest

from tf_marl.config import gin_files
from tf_marl.config.stored_text import FROM_PYTHON, PINS, UNREAD, edited, is_incidental
from tf_marl.runs.identity import settings_of

TEXT = f"""import not_installed
{FROM_PYTHON}train.agent = partial(Happo, epochs=3)
RATE = 1e-3
Adam.learning_rate = %RATE
Mlp.hidden = (
  8, 8,
)
train.seed = 4
training.train.steps = 100  # Mine
UpdateRule.decay_steps = %total_updates

{UNREAD}
SGD.momentum = 0.5

{PINS}
Checkpointing.keep = 2
Happo.clip = 0.2
total_updates = 7
"""


def test_an_experiment_is_the_settings_that_affect_learning_but_for_the_seed(tmp_path):
    (tmp_path / "config.gin").write_text(TEXT, "utf-8-sig", newline="\r\n")
    assert settings_of(tmp_path) == {
        "Adam.learning_rate": "0.001",
        "Happo.clip": "0.2",
        "Mlp.hidden": "(8, 8)",
        "UpdateRule.decay_steps": "%total_updates",
        "train.agent": "partial(Happo, epochs=3)",
    }


@pytest.mark.parametrize("width", [64, 512])
def test_a_macro_inside_a_macro_tells_experiments_apart(width, tmp_path):
    (tmp_path / "config.gin").write_text(f"width = {width}\nhidden = (%width, %width)\nMlp.hidden = %hidden")
    assert settings_of(tmp_path) == {"Mlp.hidden": f"({width}, {width})"}


def test_the_arguments_of_train_follow_macros_and_are_not_a_seats():
    bindings = ["train.seed = 1", "training.train.seed = %SEED", "prey/train.seed = 3", "SEED = 2"]
    assert gin_files.read([], bindings).train_settings() == {"seed": 2}


def test_an_edit_keeps_every_other_line_and_every_comment():
    expected = TEXT.replace("training.train.steps = 100  # Mine", "# Mine").replace("Checkpointing.keep = 2\n", "")
    assert edited(TEXT, [5, 9, 16], ["A = 1"]) == expected.replace("%total_updates\n", "%total_updates\nA = 1\n")


@pytest.mark.parametrize("name", ["Adapter.time_limit", "train.seed", "mine.Checkpointing.keep", "Evaluator", "steps"])
def test_a_name_that_only_resembles_an_incidental_one_affects_learning(name):
    assert not is_incidental(name)
