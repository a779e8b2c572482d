import json

import pandas as pd
import pytest

import xdcf
from tests.contract.registry import MODELS
from tests.safety.keep import CURRENT, KEPT
from tests.safety.tiny import RATINGS, answers

PREDICTIONS = {"predict", "predict_proba", "perplexity"}
FORMAT_1 = [name for name in MODELS if (KEPT / f"{name}.xdcf").exists()]


def require_kept_answers(model, file, binding):
    expected = json.loads(file.read_text())
    found = answers(model, pd.DataFrame(expected["pairs"]))
    for question in expected["answers"].keys() & binding:
        answer = expected["answers"][question]
        assert found[question] == pytest.approx(answer, rel=1e-4, abs=1e-6), question


@pytest.mark.parametrize("name", MODELS)
def test_a_file_of_this_format_gives_all_its_earlier_answers(name):
    model = xdcf.load(CURRENT / f"{name}.xdcf")
    require_kept_answers(model, CURRENT / f"{name}.json", {*PREDICTIONS, "relevance"})


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_file_of_format_1_keeps_its_predictions_through_a_new_save(name, tmp_path):
    model = xdcf.load(KEPT / f"{name}.xdcf")
    model.save(tmp_path / "model.xdcf")
    for each in (model, xdcf.load(tmp_path / "model.xdcf")):
        require_kept_answers(each, KEPT / f"{name}.json", PREDICTIONS)
        if each.abilities.recommends:
            unseen = set(RATINGS.item) - set(RATINGS.item[RATINGS.user == "u1"])
            assert set(each.recommend("u1").item) == unseen


def test_ratings_of_format_1_are_older_than_any_dated_row():
    model, row = xdcf.load(KEPT / "BayesCF.xdcf"), RATINGS.nlargest(1, "rating")
    newer = model.fold_in(row.assign(rating=1, timestamp="1971-01-01"))
    assert len(newer.rated) == len(model.rated)
    assert newer.rated.stars.sum() == model.rated.stars.sum() - 4
