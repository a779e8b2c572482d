import functools

import pytest

from tests.contract.registry import RATING_MODELS, RECOMMENDERS, make
from tests.simulate import simulate, split

TRAIN, TEST = split(simulate(domains=["books", "music"], reviews=True))


@functools.cache
def fitted(name):
    return make(name).fit(TRAIN)


@pytest.fixture
def train():
    return TRAIN.copy()


@pytest.fixture
def test():
    return TEST.copy()


@pytest.fixture(params=RATING_MODELS)
def name(request):
    return request.param


@pytest.fixture
def model(name):
    """Fitted once and shared, which the contract allows: no call changes a fitted model."""
    return fitted(name)


@pytest.fixture(params=RECOMMENDERS)
def recommender(request):
    return fitted(request.param)
