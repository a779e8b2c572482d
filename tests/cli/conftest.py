import shlex

import pytest

import xdcf
from tests.cli.shop import FRAME
from xdcf.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with ratings and a model. Gives its output and its messages."""
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("ratings.csv", index=False)
    xdcf.Biases().fit(FRAME).save("shop.xdcf")

    def call(command, status=0):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(command))
        captured = capsys.readouterr()
        assert ended.value.code == status, captured.err
        return captured

    return call
