import numpy as np

from tf_marl.distributed._driver import _History, _joined


def test_collectors_rollouts_join_into_one_block_for_each_task():
    assert _joined((np.array([0, 1, 10, 11]), np.array([2, 12])), tasks=2).tolist() == [0, 1, 2, 10, 11, 12]


def test_a_new_collector_repeats_only_the_values_that_still_matter():
    history = _History()
    for request, sets in ("a=1", "a"), ("a=2", "a"), ("f()", None), ("a=3", "a"), ("b=1", "b"), ("a=4", "a"):
        history.add([None, request], sets)
    assert history.of(1) == ["a=2", "f()", "b=1", "a=4"]
