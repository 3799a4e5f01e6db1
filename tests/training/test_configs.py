import sys

import gin
import pytest

from tf_marl import UsageError, training
from tf_marl._runtime import gin_state
from tf_marl.config.stored_config import Record

SYNTAX = r"`Name.parameter = value`. The value is a Python literal.*\n.*mine.gin, line 2: \w"


def bindings(*configs, lines=()):
    with training.configured(*configs, bindings=lines):
        return {str(key): value for key, value in gin_state.bound().items()}


@pytest.mark.parametrize("name", training.shipped_configs())
def test_a_shipped_config_has_a_summary_and_binds_known_names(name):
    assert training.shipped_configs()[name].endswith(".")
    assert bindings(name)


def test_later_configs_override_earlier_ones(tmp_path):
    (tmp_path / "mine.gin").write_text("train.steps = 7\ntrain.seed = 1")
    found = bindings("happo", tmp_path / "mine.gin", lines=["train.seed = 2"])
    assert (found["train.steps"], found["train.seed"]) == (7, 2)
    assert bindings(tmp_path / "mine", "happo.gin")["train.steps"] != 7


def test_a_file_from_windows_reads_as_a_clean_one_and_includes_its_neighbour(tmp_path):
    (folder := tmp_path / "Mes expériences").mkdir()
    (folder / "base é.gin").write_text("Mlp.hidden = (\n  8,\n)\n", "utf-8-sig", newline="\r\n")
    text = "# Réglages\ninclude 'base é.gin'\ntrain.steps = \\\n  1e3\nHappo:\n  epochs = 3"
    (folder / "a.gin").write_text(text, "utf-8-sig", newline="\r\n")
    found = bindings(folder / "a.gin")
    assert found == {"Mlp.hidden": (8,), "train.steps": 1000, "Happo.epochs": 3}
    assert type(found["train.steps"]) is int


def test_the_current_directory_does_not_shadow_what_a_shipped_file_includes(tmp_path, monkeypatch):
    expected = bindings("mappo")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "happo.gin").write_text("include 'happo.gin'\ntrain.seed = 5")
    assert bindings("mappo") == expected
    assert {"train.agent", "train.seed"} <= set(bindings("happo.gin"))


def test_configs_that_include_each_other_are_refused(tmp_path):
    (tmp_path / "a.gin").write_text("include 'b.gin'")
    (tmp_path / "b.gin").write_text("include 'a.gin'")
    with pytest.raises(UsageError, match=r"a.gin -> b.gin -> a.gin"):
        bindings(tmp_path / "a.gin")


def test_the_environments_module_is_found_here_and_its_configurables_can_be_bound(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_me.py").write_text("import gin\n@gin.configurable\ndef make_maze(size=1): return size")
    with training.configured(bindings=["make_maze.size = 4", "ENV = 'beside_me:make_maze'", "train.env = %ENV"]):
        assert sys.modules["beside_me"].make_maze() == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("include 'hapo_spread.gin'", "Did you mean 'happo_spread.gin'"),
        ("Hapo.clip = 1", r"Unknown configurable 'Hapo'. Did you mean 'Happo'\?\n.*mine.gin, line 2: Hapo.clip = 1"),
        ("train.agent = @Hapo", "Did you mean 'Happo'"),
        ("Happo.epoch = 1", "Did you mean 'epochs'"),
        ("Adam.learning_rat = 1", "Did you mean 'learning_rate'"),
        ("Zzz.x = 1", "`import` its module"),
        ("import gymnasum", "Did you mean 'gymnasium'"),
        ("UpdateRule.decay_steps = %total_update", "Did you mean 'total_updates'"),
        ("A = %A", "refers to itself"),
        ("A = (8, %B)\nB = [%A]", "refers to itself"),
        ("train.steps = %gin.REQUIRED", "must give this a value"),
        ("train.steps = 1.5", "`train.steps` must be a whole number, got 1.5"),
        ("Architecture.share_weights = 'False'", "True or False"),
        ("Happo.clip = '0.2'", "a number or None"),
        ("Happo.order = fixed", SYNTAX),
        ("Mlp.hidden = (1, 2", "mine.gin"),
        ("Happo.clip 0.2", SYNTAX),
        ("Happo.clip: 0.2", SYNTAX),
        ("train.agent = @Happo()", r"Write @Happo, without \(\)"),
        ("train.replay = @ReplayBuffer()", "Write @ReplayBuffer, without"),
        ("Architecture.memory = @Memory", r"Write @Memory\(\)"),
        ("UpdateRule.optimizer = @SGD", r"Write @SGD\(\)"),
        ("UpdateRule.combiner = @PCGrad", r"Write @PCGrad\(\)"),
        ("Adam.learning_rate = @CosineDecay", r"Write @CosineDecay\(\)"),
        ("Architecture.memory = @Memory(size=3)", SYNTAX),
        ("Adam.learning_rate = 1", r"Write 1\.0"),
        ("Adam.learning_rate = '1e-3'", "must be a number, got '1e-3'. Leave out the quotes"),
        ("Adam.amsgrad = 'False'", "must be True or False, got 'False'. Leave out the quotes"),
        ("Architecture.share_weights = true", SYNTAX),
        ("Adapter.arguments = {'a': false, 'b': 1}", SYNTAX),
        ("Happo.clip = null", SYNTAX),
        ("Happo.clip = inf", SYNTAX),
        ("Happo.epochs = 5,", SYNTAX),
        ("Mlp.hidden = (8, 8),  # Two layers", SYNTAX),
        ("Happo.order = 'fixed';", SYNTAX),
        ("Mlp.hidden = 64, 64", SYNTAX),
        ("train.steps = 1,000,000", SYNTAX),
        ("Happo.clip = 0,2", SYNTAX),
        ("train.steps = 10**9", SYNTAX),
        ("train.steps = 2 * %N", SYNTAX),
        ("train.steps = 2M", SYNTAX),
        ("Happo.order = \u2018fixed\u2019", "LEFT SINGLE QUOTATION MARK"),
        ("Happo.clip =\u00a00.2", r"NO-BREAK SPACE.*\n.*line 2"),
        ("train.env = my-project.envs:make", SYNTAX),
    ],
)
def test_a_mistake_is_named(tmp_path, line, message):
    (tmp_path / "mine.gin").write_text(f"# A comment\n{line}\n", "utf-8")
    with pytest.raises(UsageError, match=message):
        bindings(tmp_path / "mine.gin")
    assert not gin.config_str()


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "mine.gin").write_text("train.steps = 1", "utf-16")
    with pytest.raises(UsageError, match="not UTF-8"):
        bindings(tmp_path / "mine.gin")


def test_the_written_config_reads_back_with_dicts_in_order(tmp_path):
    lines = [
        "Adapter.groups = {'z': ['é\\n'], 'a': ('x',)}",
        "LIMIT = -1e999",
        "Happo.clip = %LIMIT",
        "critic/UpdateRule.optimizer = @slow/Adam()",
    ]
    with training.configured(bindings=lines):
        record = Record.of(gin_state.bound(), {})
        (tmp_path / "config.gin").write_text(record.text(), "utf-8")
        assert Record.read(tmp_path / "config.gin") == record
    found = bindings(tmp_path / "config.gin")
    assert list(found["Adapter.groups"]) == ["z", "a"]
    assert found["critic/UpdateRule.optimizer"].scopes == ["slow"]


@pytest.fixture
def namesakes():
    names = "train", "Memory"
    for name in names:
        gin.external_configurable(lambda size=1: None, name, "mine")
    yield
    for name in names:
        gin.config._REGISTRY.pop(f"mine.{name}")


def test_a_name_that_a_users_class_shares_is_recorded_under_its_public_path(namesakes):
    assert bindings(lines=["tf_marl.networks.Memory.size = 3"]) == {"networks.Memory.size": 3}
    assert bindings(lines=["Memory.size = 3"]) == {"mine.Memory.size": 3}


def test_an_include_finds_the_users_file_before_the_shipped_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()
    for name in "happo", "ppo":
        (tmp_path / f"{name}.gin").write_text("train.seed = 5")
        (tmp_path / "experiments/mine.gin").write_text(f"include '{name}.gin'")
        assert bindings("experiments/mine.gin") == {"train.seed": 5}


def test_shipped_and_stored_configs_mean_the_librarys_names(namesakes, tmp_path):
    found = bindings("happo", "recurrent")
    assert "training.train.agent" in found
    assert found["Architecture.memory"].configurable.selector == "tf_marl.networks.Memory"
    (tmp_path / "config.gin").write_text("Memory.size = 3")
    assert {str(key): x for key, x in Record.read(tmp_path / "config.gin").chosen.items()} == {
        "networks.Memory.size": 3
    }


def test_a_users_binding_without_a_scope_replaces_sacs_and_ppos_for_one_side_but_no_other():
    assert bindings("qmix", lines=["Mlp.layer_norm = False"])["critic/Mlp.layer_norm"]
    assert "actor/Adam.learning_rate" not in bindings("ppo", lines=["Adam.learning_rate = 0.1"])
    assert bindings("sac_mt10")["actor/Mlp.layer_norm"]
    assert "actor/Mlp.layer_norm" not in bindings("sac_mt10", lines=["Mlp.layer_norm = False"])
    assert bindings("sac")["critic/Mlp.hidden"] == (256, 256)
    found = bindings("sac", lines=["Mlp.hidden = (8,)"])
    assert "critic/Mlp.hidden" not in found and found["critic/Mlp.batch_norm"]
    assert bindings("sac", lines=["critic/Mlp.hidden = (4,)", "Mlp.hidden = (8,)"])["critic/Mlp.hidden"] == (4,)
