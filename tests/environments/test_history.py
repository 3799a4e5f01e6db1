from tf_marl.environments.history import History


def test_only_the_values_that_still_matter_are_repeated():
    history = History()
    for change, sets in ("a=1", "a"), ("a=2", "a"), ("f()", None), ("a=3", "a"), ("b=1", "b"), ("a=4", "a"):
        history.add(change, sets)
    assert list(history) == ["a=2", "f()", "b=1", "a=4"]
