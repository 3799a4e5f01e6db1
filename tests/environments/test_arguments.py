import numpy as np

from tests.environments.scripted import Countdown
from tf_marl.environments import load
from tf_marl.environments.making.arguments import own_arguments


class Shop(Countdown):
    def __init__(self, config):
        super().__init__()
        self.price, self.stock = config.pop("price", 1), config["stock"]
        self.stock[0][0] -= 1
        self.stock[1][0] -= 1


def test_each_copy_gets_the_arguments_as_they_were_given():
    config = {"price": 7, "stock": ([5], np.array([5]))}
    env = load(Shop, batch_size=3, arguments={"config": config})
    assert env.call("price") == (7, 7, 7) and env.call("stock") == (([4], [4]),) * 3
    assert config == {"price": 7, "stock": ([5], [5])}


def test_data_sets_and_other_objects_are_shared():
    shared = [np.zeros(2**18), list(range(20_000)), np.broadcast_to(0, 3), object()]
    given = {"shared": shared, "days": [np.zeros(2**15) for _ in range(40)], "stock": np.zeros(3)}
    own = own_arguments(given)
    assert all(x is y for x, y in zip(own["shared"], shared, strict=True)) and own["stock"] is not given["stock"]
    assert sum(x.nbytes for x, y in zip(own["days"], given["days"], strict=True) if x is not y) <= 2**20


def test_arguments_that_refer_to_each_other_still_do():
    node = {}
    node["next"] = node
    own = own_arguments({"start": node, "goal": node})
    assert own["start"] is own["goal"] is own["start"]["next"] is not node
