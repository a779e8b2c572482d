import re
from collections import defaultdict

import pytest
import typer

from tests.cli.shop import orders
from xdcf.cli import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_with_one_value_is_refused_when_repeated(run, name):
    for each in COMMANDS[name].params:
        if each.param_type_name == "option" and not each.multiple and not each.is_flag:
            captured = run(f"{name} {each.opts[0]} 1 {each.opts[-1]} 2", 2)
            assert f"{each.opts[0]} is given more than once" in captured.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--set factors=2 --set factors=3", "two values for factors"),
        ("-m MF:factors=2 --set factors=3", "two values for factors"),
        ("--scale 1,5 --scale 1,10", "two values"),
        ("--scale 1,5 --scale music=1,10", "Name the domain"),
        ("--domain-column ratings.csv=aisle", "ratings.csv has no column 'aisle'"),
        ("--encoding ratigns.csv=latin-1", "ratigns.csv, which is not an input"),
    ],
)
def test_no_value_is_dropped(run, options, cause):
    assert cause in run(f"fit ratings.csv -o m.xdcf {options}", 1).err


def test_an_option_has_one_spelling_in_every_command_s_help(run):
    entries = defaultdict(set)
    for name in COMMANDS:
        options = run(f"{name} --help").out.partition("\nOptions:")[2]
        for entry in re.split(r"\n  (?=-)", options)[1:]:
            spelling = re.split(r"\s{2,}", entry)[0]
            flags = re.findall(r"--[a-z-]+", spelling)
            assert len(flags) == 1 + spelling.count(" / "), f"{name} shows two names: {spelling}"
            # Only the notes in brackets at the end may differ, such as that it may repeat.
            entries[flags[0]].add(re.sub(r"( \[[^]]*\])+$", "", " ".join(entry.split())))
    assert len(entries) > 60
    assert {flag: each for flag, each in entries.items() if len(each) > 1} == {}


def test_target_names_the_kind_of_event_where_it_names_no_domain(run):
    orders().to_csv("orders.csv", index=False)
    command = "fit orders.csv -m Ranker:signals=trend {} view"
    assert run(command.format("--target")) == run(command.format("--target-event"))
    assert "more than once" in run(command.format("--target buy --target-event"), 2).err
    assert "No such option" in run("similar shop.xdcf -i b1 --target view", 2).err
