import pytest

from tests.neural.corpus import default_fit


@pytest.fixture
def dhcd():
    return default_fit("DHCD")
