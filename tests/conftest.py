import functools
import gc
import os
import shutil

import pytest
import typer
from hypothesis import settings

# Test processes share the cores, so idle threads must sleep and not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Spark's Java ends before its optimising compiler could pay for itself.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")

# Typer builds all the commands anew for each call, and tests make a thousand calls.
typer.main.get_command = functools.cache(typer.main.get_command)

settings.register_profile("xdcf", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("xdcf")


@pytest.fixture
def browser():
    """Headless Chromium, which can reach only 127.0.0.1."""
    from selenium import webdriver  # here, so that other tests do not wait for it

    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.add_argument("--headless")
    options.add_argument("--no-sandbox")  # which root, as in a container, cannot have
    options.add_argument("--disable-dev-shm-usage")
    options.add_argument("--no-proxy-server")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def pytest_collection_finish():
    """Each full collection would otherwise go through all of torch, pandas and the tests."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_collection_modifyitems(items):
    """The docs' pages take longest. Begun last, one would leave the other workers idle."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")
