import pandas as pd

import xdcf


def test_an_opened_model_gives_the_same_answers(recommender, test, tmp_path):
    model = recommender
    model.save(tmp_path / "model.xdcf")
    opened = xdcf.load(tmp_path / "model.xdcf")
    assert type(opened) is type(model)
    if model.abilities.predicts:
        assert opened.predict(test).equals(model.predict(test))
        assert opened.predict_proba(test).equals(model.predict_proba(test))
    pd.testing.assert_frame_equal(opened.recommend(), model.recommend(), check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model.xdcf"]
