"""One model against one set of test rows."""

from typing import Any

import pandas as pd

from xdcf import _core
from xdcf.data.reading import read_table
from xdcf.models.rating_model import RatingModel


def evaluate(model: RatingModel[Any], test: Any) -> "pd.Series[float]":
    """RMSE and MAE over every test row, repeated or unknown."""
    table = read_table(test)
    assert table.rating is not None
    pairs = model._encode(table, "ignore")
    model._fitted.index.require_on_scale(table.rating, pairs.domain, "The test set")
    rmse, mae = _core.rating_errors(model._ratings(pairs), table.rating, model._threads)
    return pd.Series({"rmse": rmse, "mae": mae})
