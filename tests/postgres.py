"""A real PostgreSQL server for tests and benchmarks."""

import os

import pytest

URL_VARIABLE = "XDCF_TEST_POSTGRES"


def url():
    if URL_VARIABLE not in os.environ:
        pytest.skip(f"PostgreSQL is not tested: {URL_VARIABLE} names no server")
    return os.environ[URL_VARIABLE]
