import re

from xdcf.cli import demo


def test_the_demo_shows_newcomers_gaining_on_real_ratings(capsys):
    demo.run()
    printed = capsys.readouterr().out
    errors = {
        name: float(error) for name, error in re.findall(r"(\w+, [a-z ]+?) +(\d\.\d{3})", printed)
    }
    assert errors["TLMPM, with lectures"] < 1.01 * errors["Biases, films alone"]
    assert errors["BayesCF, with older films"] < 0.95 * errors["BayesCF, newer films alone"]
    assert len(re.findall(r"\(\d{4}\) +\d\.\d\n", printed)) == 5
