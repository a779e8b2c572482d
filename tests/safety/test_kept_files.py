import json

import pandas as pd
import pytest

import xdcf
from tests.contract.registry import MODELS
from tests.safety.keep import KEPT
from tests.safety.tiny import answers


@pytest.mark.parametrize("name", MODELS)
def test_an_earlier_file_gives_its_earlier_answers(name):
    expected = json.loads((KEPT / f"{name}.json").read_text())
    found = answers(xdcf.load(KEPT / f"{name}.xdcf"), pd.DataFrame(expected["pairs"]))
    for question, answer in expected["answers"].items():
        assert found[question] == pytest.approx(answer, rel=1e-4, abs=1e-6), question
