import pytest
from starlette.testclient import TestClient

from tests.contract.shop import shop_model
from xdcf.serving import create_app, snapshots


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("serving") / "shop.xdcf"
    shop_model("BayesCF").save(path)
    return path


@pytest.fixture(scope="session")
def client(shop_file):
    app = create_app(shop_file, columns=["title", "brand"])
    with TestClient(app, "http://localhost") as client:
        yield client


@pytest.fixture
def connect(monkeypatch):
    """Makes a client of an application of its own, which looks at its files often."""
    monkeypatch.setattr(snapshots, "POLL_SECONDS", 0.01)
    return lambda path, **options: TestClient(create_app(path, **options), "http://localhost")
