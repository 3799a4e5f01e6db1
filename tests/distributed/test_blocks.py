import numpy as np

from tf_marl.distributed._driver import _joined


def test_collectors_rollouts_join_into_one_block_for_each_task():
    assert _joined((np.array([0, 1, 10, 11]), np.array([2, 12])), tasks=2).tolist() == [0, 1, 2, 10, 11, 12]
