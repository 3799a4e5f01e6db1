import collections

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.reference import cases
from tests.reference.nests import decode, outline
from tf_marl.nest_utils import prune_extra_keys

Pair = collections.namedtuple("Pair", "left right")
NESTS = st.recursive(
    st.integers(),
    lambda inner: st.lists(inner) | st.builds(Pair, inner, inner) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


def tracked(nest):
    module = tf.Module()
    module.nest = nest
    return module.nest


@cases("prune_extra_keys")
def test_pruning_matches_tf_agents(case):
    got = prune_extra_keys(decode(case["inputs"]["narrow"]), decode(case["inputs"]["wide"]))
    assert outline(got) == outline(decode(case["expected"]["result"]))


@pytest.mark.parametrize("wrap_narrow", [tracked, lambda nest: nest])
@pytest.mark.parametrize("wrap_wide", [tracked, lambda nest: nest])
def test_tracking_wrappers_count_as_the_containers_that_they_wrap(wrap_narrow, wrap_wide):
    def nest(**extra):
        inner = {"a": 1, **extra}
        return {"list": [inner], "tuple": (inner,), "pair": Pair(inner, 2), "ordered": collections.OrderedDict(inner)}

    assert outline(prune_extra_keys(wrap_narrow(nest()), wrap_wide(nest(b=2)))) == outline(nest())


def test_a_defaultdict_keeps_its_default():
    pruned = prune_extra_keys({"a": 0}, collections.defaultdict(list, a=1, b=2))
    assert (pruned, pruned.default_factory) == ({"a": 1}, list)


@given(NESTS, NESTS)
def test_pruning_is_idempotent_and_leaves_its_input_alone(narrow, wide):
    before = outline(wide)
    once = prune_extra_keys(narrow, wide)
    assert outline(prune_extra_keys(narrow, once)) == outline(once)
    assert outline(prune_extra_keys(wide, wide)) == outline(wide) == before
