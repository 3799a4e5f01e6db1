import argparse
import collections
import dataclasses
import functools
import os
import re
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import pytest

from tf_marl import agents, environments, networks, optim
from tf_marl.config import python_code
from tf_marl.config.descriptions import describe
from tf_marl.config.stored_text import UNDESCRIBED


def happo(optimizer):
    return functools.partial(agents.Happo, update=optim.UpdateRule(optimizer))


def with_class(x):
    @dataclasses.dataclass
    class World:
        size: int = 3

        @property
        def reward(self):
            return self.size * x

    return World


class Ramp(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, top):
        self.top = top

    def __call__(self, step):
        return self.top


VARIANTS = {
    "rate": lambda x: happo(keras.optimizers.Adam(1e-3 * x)),
    "momentum": lambda x: happo(keras.optimizers.SGD(momentum=0.1 * x)),
    "schedule": lambda x: happo(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-3, x))),
    "schedule without a config": lambda x: happo(keras.optimizers.Adam(Ramp(0.1 * x))),
    "function for a rate": lambda x: happo(keras.optimizers.Adam(lambda: 0.1 * x)),
    "network": lambda x: networks.Architecture(networks.Mlp((x, 8)), networks.Memory(size=4)),
    "combiner": lambda x: optim.UpdateRule(combiner=optim.CAGrad(0.1 * x)),
    "closure": lambda x: lambda: environments.MatrixGame(payoffs=[[x, 0], [0, 1]]),
    "default": lambda x: lambda size=x: size,
    "keyword default": lambda x: lambda *, size=x: size,
    "code on one line": lambda x: [lambda a: a + 1, lambda a: a - 1][x - 1],
    "code without source": lambda x: eval(f"lambda: {x}"),
    "global": lambda x: eval("lambda: [SIZE for _ in 'a']", {"SIZE": x}),
    "cached": lambda x: functools.cache(lambda: x),
    "class": with_class,
    "method": lambda x: Ramp(x).__call__,
    "array": lambda x: functools.partial(print, np.r_[np.zeros(5000), x, np.zeros(5000)]),
    "long list": lambda x: [*range(5000), x],
    "order of tasks": lambda x: dict([("a", len), ("b", abs)][:: 3 - 2 * x]),
    "containers": lambda x: [collections.deque([x]), collections.OrderedDict(a=Path("b")), re.compile("c"), {"d", "e"}],
}


@pytest.mark.parametrize("name", VARIANTS)
def test_values_that_are_built_alike_have_one_description_and_others_another(name):
    first, again, other = (describe(VARIANTS[name](x)) for x in (1, 1, 2))
    assert first == again != other
    assert UNDESCRIBED not in first and "0x" not in first and "\n" not in first


def test_an_optimizer_shows_the_settings_that_were_given():
    assert describe(happo(keras.optimizers.Adam(3e-3, beta_1=0.8))) == (
        "partial(Happo, update=UpdateRule(optimizer=Adam(beta_1=0.8, learning_rate=0.003)))"
    )


def test_only_the_parts_of_a_variable_that_a_function_reads_count():
    def made(size, seed):
        args, config = argparse.Namespace(size=size, seed=seed), {"size": size, "seed": seed}
        return describe(lambda: args.size), describe(lambda: config["size"])

    assert made(1, seed=0) == made(1, seed=1)
    assert set(made(1, seed=0)).isdisjoint(made(2, seed=0))


def test_an_environment_variable_that_a_function_reads_counts_and_no_other(monkeypatch):
    def under(name, value):
        monkeypatch.setenv(name, value)
        return describe(lambda: os.environ.get("WORLD_SIZE"))

    assert under("WORLD_SIZE", "1") == under("UNRELATED", "1") != under("WORLD_SIZE", "2")


def test_text_that_may_be_a_secret_is_not_spelled_out():
    secret = "hunter2"
    values = functools.partial(environments.load, token=secret), {"key": secret, "f": len}, Ramp(secret), lambda: secret
    assert not any(secret in describe(value) for value in values)
    assert "order='fixed'" in describe(functools.partial(agents.Happo, order="fixed"))


@pytest.mark.parametrize("make", [threading.Lock, np.random.default_rng, lambda: (x for x in "a")])
def test_what_has_no_stable_description_is_marked_and_the_rest_is_still_told_apart(make):
    def made(size):
        held = make()
        return describe(lambda: (held, size))

    assert made(1) == made(1) != made(2) and UNDESCRIBED in made(1)


def test_a_value_that_holds_itself_or_shares_its_parts_is_described_at_once():
    shared = loop = []
    loop.append(loop)
    for _ in range(30):
        shared = [shared, shared]
    assert len(describe(shared)) < 500


def test_layout_comments_and_the_file_do_not_count_and_an_edit_after_the_import_does_not_either(tmp_path):
    def made(name, source):
        (tmp_path / name).write_text(source)
        return runpy.run_path(tmp_path / name)["make"]

    plain = made("a.py", "def make(size=3):\n    return size + 1\n")
    tidied = made("b.py", '\n\ndef make(size: int = 3):\n    """Makes it."""\n    return (size\n + 1)  # More.\n')
    assert describe(plain) == describe(tidied)
    assert python_code.code_text(plain).startswith("FunctionDef(")
    stale = made("c.py", "def make(size=3):\n    return size + 2\n")
    (tmp_path / "c.py").write_text((tmp_path / "a.py").read_text())
    assert describe(stale) != describe(plain)


@pytest.mark.long
def test_another_process_gives_the_same_descriptions():
    script = f"import {__name__} as here\nfor make in here.VARIANTS.values(): print(here.describe(make(1)))"
    settings = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=settings, cwd=Path(__file__).parents[2])
    assert printed.decode().splitlines() == [describe(make(1)) for make in VARIANTS.values()]
