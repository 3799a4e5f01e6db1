import time
from concurrent.futures import ThreadPoolExecutor

import gin

from tf_marl import agents, training

GAMMAS = [0.5, 0.6, 0.7]


def trial(gamma):
    with training.configured("ppo", bindings=[f"Objective.gamma = {gamma}"]):
        time.sleep(0.05)
        return agents.Objective().gamma, agents.Temperature().initial


def test_threads_each_have_their_own_bindings_and_leave_none():
    with ThreadPoolExecutor(3) as pool:
        assert [gamma for gamma, _ in pool.map(trial, GAMMAS)] == GAMMAS
    assert not gin.config_str()


def test_threads_that_start_inside_a_block_add_their_own_bindings_to_it():
    with training.configured(bindings=["Temperature.initial = 0.75"]), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(trial, GAMMAS, timeout=60)) == [(gamma, 0.75) for gamma in GAMMAS]
    assert not gin.config_str()


def test_a_thread_that_was_running_before_a_block_waits_for_its_end():
    with ThreadPoolExecutor(1) as pool:
        _, default = pool.submit(trial, 0.1).result()
        with training.configured(bindings=["Temperature.initial = 0.75"]):
            waiting = pool.submit(trial, 0.5)
            time.sleep(0.1)
            assert not waiting.done()
        assert waiting.result() == (0.5, default)
