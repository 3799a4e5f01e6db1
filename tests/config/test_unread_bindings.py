from types import SimpleNamespace

import pytest

from tf_marl import UsageError, training
from tf_marl.config.stored_config import Record
from tf_marl.config.unread_bindings import Calls
from tf_marl.training import _check_bindings
from tf_marl.training._settings import RunSettings

FILES = {
    "includes_film.gin": "include 'film.gin'",
    "own_model.gin": "Architecture.model = @TaskEmbedding()",
}


@pytest.fixture
def replaced(tmp_path, monkeypatch, warnings):
    """Gives the warnings about add-ons from a run's check of its bindings, without the run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_check_bindings, "planned_updates", lambda *_: 0)
    monkeypatch.setattr(_check_bindings, "_has_tasks", lambda _: True)
    monkeypatch.setattr(_check_bindings, "_warn_of_decay", lambda *_: None)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def check(configs, resumes=False):
        directory = SimpleNamespace(exists=resumes, root=tmp_path, config=tmp_path / "config.gin")
        settings, record, calls = RunSettings(tmp_path, seats=False), Record({}, {}, {}), Calls(set(), set())
        with training.configured(*configs.split()):
            _check_bindings.check_bindings(settings, None, None, directory, record, calls)
        return [x for x in warnings() if "of the add-on" in x]

    return check


@pytest.mark.parametrize(
    ("configs", "setting", "add_ons", "later"),
    [
        ("ppo multi_head attention", "Architecture.model", ["multi_head"], "attention"),
        ("ppo pcgrad famo", "UpdateRule.combiner", ["pcgrad"], "famo"),
        ("ppo multi_head film care", "Architecture.model", ["multi_head", "film"], "care"),
        ("ppo film care film", "Architecture.model", ["care"], "film"),
        ("ppo includes_film.gin care", "Architecture.model", ["film"], "care"),
        ("film sac_mt10", "Architecture.model", ["film"], "sac_mt10"),
    ],
)
def test_an_add_on_that_a_later_shipped_config_replaces_is_named(replaced, configs, setting, add_ons, later):
    assert replaced(configs) == [
        f"Warning: `{setting}` of the add-on `{name}` has no effect, since the config `{later}` comes later, and sets "
        f"it too. Put `{name}` last, or leave it out."
        for name in add_ons
    ]


@pytest.mark.parametrize(
    "configs",
    [
        "hatd3",
        "sac_mt10 film",
        "mappo_spread film",
        "ppo autoencoder deepmdp",
        "ppo film care own_model.gin",
        "ppo film own_model.gin care",
    ],
)
def test_a_choice_that_is_repeated_or_replaced_on_purpose_earns_no_warning(replaced, configs):
    assert not replaced(configs)


@pytest.mark.parametrize(("first", "second"), [("psro", "self_play"), ("self_play", "psro")])
def test_two_kinds_of_opponents_are_refused_unless_the_run_exists(replaced, first, second):
    with pytest.raises(UsageError, match=f"`{first}` and `{second}` choose different opponents"):
        replaced(f"ppo {first} {second}")
    assert not replaced(f"ppo {first} {second}", resumes=True) and not replaced("kuhn_poker psro")


def test_a_resume_does_not_warn_of_a_replaced_add_on(replaced):
    assert not replaced("ppo film care", resumes=True)
