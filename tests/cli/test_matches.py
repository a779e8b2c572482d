"""The matches that a user can see, in Python and from the command."""

import numpy as np
import pandas as pd

import xdcf

COLUMNS = ["item", "domain", "matched_item", "matched_domain", "similarity", "by"]


def test_matches_name_both_items_and_keep_their_ids_as_text(run):
    rng = np.random.default_rng(0)
    ids = np.array(["007", "010", "011"])
    orders = pd.DataFrame({"user": np.arange(400) // 2, "item": rng.choice(ids, 400)})
    orders["domain"] = np.where(orders["user"] < 40, "small", "large")
    products = pd.DataFrame(
        {
            "item": [*ids, *ids],
            "domain": ["large"] * 3 + ["small"] * 3,
            "title": ["Oak desk", "Tin lamp", "Wool rug", "Lamp, tin", "Tent", "Eichentisch"],
            "gtin": ["4006381333931", None, None, None, None, "4006381333931"],
        }
    )
    model = xdcf.Ranker().fit(xdcf.read_events(orders, shared="none"), item_features=products)
    model.save("shops.xdcf")
    assert sorted(run("matches shops.xdcf").out.replace('"', "").splitlines()) == [
        "007,small,Lamp, tin,010,large,Tin lamp,1,words",
        "011,small,Eichentisch,007,large,Oak desk,1,code",
        "item,domain,title,matched_item,matched_domain,matched_title,similarity,by",
    ]
    run("matches shops.xdcf -o matches.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("matches.parquet"), model.matches)
    new = pd.DataFrame({"item": ["012"], "domain": "small", "title": "Hat"})
    assert model.fold_in(item_features=new).matches.equals(model.matches)


def test_other_models_have_no_matches(run):
    assert run("matches shop.xdcf").out.replace('"', "").splitlines() == [",".join(COLUMNS)]
    assert xdcf.Popular().fit("ratings.csv").matches.columns.tolist() == COLUMNS
