"""What the library assumes about gin's private state, checked against gin's public functions."""

import gin
import pytest

from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key


@gin.configurable(module="tests.internals")
def probe(given=0, bound=0, default=0):
    return given, bound, default


PROBE = "tests.internals.probe"


def test_bindings_are_gins_own():
    gin.parse_config("a/b/probe.bound = 1\nN = 2")
    assert gin_state.bound() == {Key("a/b", PROBE, "bound"): 1, Key("N", MACRO, "value"): 2}
    gin_state.bind({Key("", PROBE, "bound"): 3})
    assert probe() == (0, 3, 0)
    gin_state.unbind([Key("", PROBE, "bound"), Key("never", PROBE, "bound")])
    assert probe() == (0, 0, 0)


def test_a_call_takes_the_first_key_outwards():
    keys = Key("a/b", PROBE, "bound").outwards()
    assert list(map(str, keys)) == ["a/b/probe.bound", "a/probe.bound", "probe.bound"]
    gin_state.bind({key: index for index, key in enumerate(keys)} | {Key("b", PROBE, "bound"): 9})
    for index, key in enumerate(keys):
        with gin.config_scope("a/b"):
            assert probe()[1] == index
        gin_state.unbind([key])


def test_calls_are_recorded_without_the_arguments_that_the_caller_gave():
    with gin_state.sandbox(), gin.config_scope("a"):
        gin.parse_config("probe.given = 1\nprobe.bound = 1")
        probe(given=2)
        assert gin_state.calls() == {("a", PROBE)}
        assert gin_state.left_to_gin() == {Key("a", PROBE, "bound"), Key("a", PROBE, "default")}


def test_a_sandbox_leaves_no_trace_even_after_an_error():
    gin.parse_config("probe.bound = 1")
    probe()
    before = gin.config_str(), gin.operative_config_str()
    with pytest.raises(KeyError), gin_state.sandbox():
        assert not gin_state.calls()
        gin.parse_config("import json\nprobe.bound = 2\nprobe.default = 3")
        assert (probe(), gin_state.imports()) == ((0, 2, 3), {"json"})
        raise KeyError
    assert (gin.config_str(), gin.operative_config_str()) == before


def test_the_registry_answers_by_name_and_by_object():
    assert gin_state.namesakes("probe") == [PROBE] == [gin_state.selector_of(probe)]
    assert gin_state.configurable(PROBE).wrapper is probe
    assert (gin_state.short_name(PROBE), gin_state.selector_of(len)) == ("probe", None)
    assert gin_state.is_constant("REQUIRED") and not gin_state.is_constant("probe")


def test_the_shared_state_covers_all_that_a_wrapper_changes():
    assert {"_CONFIG", "_OPERATIVE_CONFIG", "_OPERATIVE_CONFIG_LOCK", "_SCOPE_MANAGER"} <= set(gin_state.shared_state())
