import pytest
import typer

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
