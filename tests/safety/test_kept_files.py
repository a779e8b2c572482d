import json

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.contract.registry import MODELS
from tests.safety.keep import CURRENT, KEPT
from tests.safety.tiny import RATINGS, answers
from xdcf.data.roles import Roles
from xdcf.models.loading import upgrade_format_2
from xdcf.storage.model_file import read_model_file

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


@pytest.mark.parametrize("name", MODELS)
def test_a_file_of_format_2_keeps_its_events_and_predictions_through_a_new_save(name, tmp_path):
    file = KEPT / "format-2" / f"{name}.xdcf"
    model = xdcf.load(file)
    model.save(tmp_path / "model.xdcf")
    require_kept_answers(xdcf.load(tmp_path / "model.xdcf"), file.with_suffix(".json"), PREDICTIONS)
    before, after = (read_model_file(each)[1] for each in (file, tmp_path / "model.xdcf"))
    for key in before:  # a ranking's arrays have new names, so the next test compares its lists
        if not key.startswith("ranking.scorers"):
            np.testing.assert_array_equal(after[key], before[key], key)
    if model.abilities.recommends:
        new = RATINGS[:1].assign(user="new", rating=5)
        assert len(model.fold_in(new).recommend("new")) == RATINGS.item.nunique() - 1


def test_a_blend_of_format_2_keeps_its_weights_by_name(tmp_path):
    """The file has all nine signals, and a network that weighs every feature."""
    file = KEPT / "format-2" / "Ranker-with-every-signal.xdcf"
    xdcf.load(file).save(tmp_path / "model.xdcf")
    for path in (file, tmp_path / "model.xdcf"):
        require_kept_answers(xdcf.load(path), file.with_suffix(".json"), {"relevance"})


def test_a_cluster_s_model_of_format_2_lists_for_histories_through_a_new_save(tmp_path):
    """Fitted with ``keep_users=False``, it holds no events from which to fit its ranking again."""
    file = KEPT / "format-2" / "Ranker-without-users.xdcf"
    kept, model = json.loads(file.with_suffix(".json").read_text()), xdcf.load(file)
    model.save(tmp_path / "model.xdcf")
    for each in (model, xdcf.load(tmp_path / "model.xdcf")):
        assert len(each.index.users) == 0
        lists = each.recommend(history=kept["history"], k=5)
        pd.testing.assert_frame_equal(
            lists, pd.DataFrame(kept["lists"]), check_dtype=False, rtol=1e-3
        )
    assert xdcf.load(CURRENT / "Ranker.xdcf").lost_since(model) == []


@pytest.mark.parametrize(("target", "wanted"), [(None, ["buy", "view"]), (2, ["view"])])
def test_a_file_of_format_2_keeps_its_target(target, wanted):
    kinds = ["buy", "impression", "view"]
    evidence = {"target": target, "now": None, "kinds": kinds, "usual_kind": target or 1}
    upgrade_format_2({"evidence": evidence}, {})
    assert Roles(**evidence["roles"]).targets == wanted
    assert kinds[evidence["usual_kind"]] == wanted[0]


def test_an_update_refits_a_blend_that_knew_the_neighbours_of_format_2():
    model = xdcf.load(KEPT / "format-2" / "Ranker-with-every-signal.xdcf")
    users, items = model.index.users.values(), model.index.items.values()
    domain = model.domains[model.index.items.home[0]]
    row = {"user": [users[0]], "item": [items[0]], "domain": [domain], "timestamp": ["2026-01-01"]}
    (scorer,) = model.fold_in(row).ranking.scorers
    assert "neighbours.within.all.log_score" in model.ranking.scorers[0].blend.features
    assert "neighbours.within.equal.log_score" in scorer.blend.features


def test_ratings_of_format_1_are_older_than_any_dated_row():
    model, row = xdcf.load(KEPT / "BayesCF.xdcf"), RATINGS.nlargest(1, "rating")
    newer = model.fold_in(row.assign(rating=1, timestamp="1971-01-01"))
    assert len(newer.rated) == len(model.rated)
    assert newer.rated.stars.sum() == model.rated.stars.sum() - 4
