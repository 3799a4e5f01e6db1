import pytest

from tf_marl import compilation


@pytest.fixture(autouse=True)
def without_xla():
    with compilation.mode("graph"):
        yield
