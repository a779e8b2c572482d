"""Downloads, from a server on this machine that stands in for the publishers."""

import gzip
import hashlib
import io
import json
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import xdcf
from xdcf import datasets

REVIEWS = [
    {"reviewerID": "A1", "asin": "007", "overall": 5.0, "reviewText": "Good."},
    {"reviewerID": "A2", "asin": "007", "overall": 1.0},
]
AMAZON = gzip.compress("\n".join(map(json.dumps, REVIEWS)).encode(), mtime=0)  # part of a test's ID


def movielens():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("ml-1m/movies.dat", "1::A Film::Drama\n")
        archive.writestr("ml-1m/ratings.dat", "1::1::5::978300760\n2::1::1::978302109\n")
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.withheld = {}, [], 0
        monkeypatch.setenv("XDCF_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDCF_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_data_set_is_downloaded_once_with_its_terms(server, capsys):
    server.files["/amazon-2018/Books_5.json.gz"] = AMAZON
    assert datasets.load("amazon-2018/Books").review.to_pylist() == ["Good.", None]
    assert "Cite: Ni, Li and McAuley" in capsys.readouterr().err
    assert datasets.load("amazon-2018/Books", like=5).scales[""].like == 5
    assert len(server.asked) == 1


def test_the_checksum_is_enforced(server, monkeypatch):
    server.files["/ml-1m.zip"] = body = movielens()
    with pytest.raises(xdcf.DataError, match="MD5"):
        datasets.load("ml-1m")
    published = replace(datasets.info("ml-1m"), checksum=f"md5:{hashlib.md5(body).hexdigest()}")
    monkeypatch.setattr(datasets, "info", lambda name: published)
    assert datasets.load("ml-1m").rating.tolist() == [5, 1]


@pytest.mark.parametrize(("body", "withheld"), [(None, 0), (b"<html>Sign in", 0), (AMAZON, 9)])
def test_a_failed_download_leaves_nothing(server, tmp_path, body, withheld):
    server.files["/amazon-2014/reviews_Books_5.json.gz"], server.withheld = body, withheld
    with pytest.raises(xdcf.DataError, match="save it as"):
        datasets.fetch("amazon-2014/Books")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_names():
    for name in datasets.names():
        assert datasets.info(name).url.startswith("https://")
    for name in ["ml-2m", "amazon-2018", "amazon-2018/../Books"]:
        with pytest.raises(xdcf.SettingError, match="ml-100k"):
            datasets.info(name)


def test_a_data_set_is_on_its_publisher_s_scale_and_others_may_read_it(server, tmp_path):
    zero = {"reviewerID": "A3", "asin": "007", "overall": 0.0}
    records = [REVIEWS[0], zero]
    server.files["/amazon-2023/Toys.jsonl.gz"] = gzip.compress(
        "\n".join(map(json.dumps, records)).encode()
    )
    server.files["/ml-latest.zip"] = movielens()
    toys = datasets.load("amazon-2023/Toys")
    assert (toys.rating.tolist(), toys.scales[""], toys.has_scale) == ([5], xdcf.Scale(1, 5), True)
    tmp_path.chmod(0o755)
    assert datasets.load("ml-latest").scales[""] == xdcf.Scale(0.5, 5, 0.5)
    assert datasets.fetch("ml-latest").stat().st_mode & 0o777 == 0o644
