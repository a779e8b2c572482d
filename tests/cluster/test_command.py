"""The command with --scheduler."""

import shlex

import pytest

import xdcf
from tests.cluster.shop import assert_holds, events, write_parts
from xdcf.cli import main

FRAME = events()


@pytest.fixture
def run(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(command, status=0):
        with pytest.raises(SystemExit) as ended:
            main([*shlex.split(command), "--scheduler", client.scheduler.address])
        messages = capsys.readouterr().err
        assert ended.value.code == status, messages
        return messages

    return call


def test_the_command_from_events_to_lists(run, tmp_path):
    frame = FRAME.assign(user=FRAME.user.mask(FRAME.index % 5 == 0, 0))
    write_parts(frame.rename(columns={"item": "thing"}), tmp_path / "events")
    said = run("fit events/ --item-column thing --set signals=neighbours --no-keep-users")
    assert "6,000 events of 400 users" in said
    assert "--history" in said
    assert "--history" in run("recommend events.xdcf -o lists/", 1)

    (tmp_path / "sold_out.txt").write_text("0\n1\n")
    run("recommend events.xdcf --history events/ --item-column thing --deny sold_out.txt -o lists/")
    lists = xdcf.load("events.xdcf").recommend(history=frame[frame.user > 0], deny=[0, 1])
    assert_holds(tmp_path / "lists", lists)


def test_the_commands_refusals_name_its_options(run, tmp_path):
    write_parts(FRAME.assign(item=FRAME.item.mask(FRAME.index == 9)), tmp_path / "events")
    xdcf.Ranker(signals=["trend"]).fit(FRAME).save("shop.xdcf")
    assert "--invalid drop" in run("fit events/", 1)
    assert "takes a Ranker" in run("fit events/ --model Popular", 1)
    assert "Name their folder" in run("recommend shop.xdcf -o lists.csv", 1)
    assert "not a --user" in run("recommend shop.xdcf --user 1 -o lists", 1)
