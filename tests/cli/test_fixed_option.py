import pytest

from tf_marl.cli._parser import parse


@pytest.mark.parametrize(
    ("name", "source"),
    [("team=red", "random"), ("a=b", "rules.simple:act"), ("prey", "lr=0.1"), ("x=1", "lr=0.1"), ("a=", "r=1.py:act")],
)
def test_an_agents_name_and_its_source_may_both_hold_an_equals_sign(tmp_path, monkeypatch, name, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=0.1").mkdir()
    (tmp_path / "r=1.py").touch()
    assert parse(["evaluate", "run", "--fixed", f"{name}={source}"]).fixed == {name: source}
