"""The page for a merchandiser."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver.common.by import By

import xdcf
from tests.cli.conftest import run, shop_folder  # noqa: F401
from tests.cli.shop import NO_USERS, table
from tests.contract.shop import shop_model
from tests.ranking.planted import DAY, START, clubs, dated
from tests.rules.shop import sized_model
from xdcf.ranking.training import fitting

MARKUP = "<img src=x onerror=document.title=1>"
TITLES = {0: "DOTCOM POSTAGE", 1: "Bank Charges", 2: "Carriage clock", 3: "Coffee", 4: "Postcard"}


def orders(seed=0):
    """Item 7 sells in the first half alone."""
    events = dated(clubs(users=900, seed=seed), seed)
    events = events[(events.item != 7) | (events.timestamp < START + 50 * DAY)]
    return events.assign(user="customer" + events.user.astype(str))


@functools.cache
def model():
    titles = [TITLES.get(x, f"Product {x} {MARKUP}") for x in range(120)]
    return xdcf.Ranker().fit(orders(), item_features={"item": range(120), "title": titles})


def test_the_figures_are_those_of_a_model_that_never_saw_the_period(monkeypatch):
    monkeypatch.setattr(fitting, "_ENOUGH_CASES", 1)  # so that there is one period
    fitted = model.__wrapped__()
    events, report, start = orders(), fitted.report(), fitted.ranking.scorers[0].period[0]
    home, past = report.placements.iloc[0], events[events.timestamp < start]
    later = events[(events.timestamp >= start) & events.user.isin(past.user)]
    for each, name in [(xdcf.Ranker(), "caught"), (xdcf.Popular(), "best_sellers")]:
        share = len(each.fit(past).recommend().merge(later, on=["user", "item"])) / len(later)
        assert home[name] == pytest.approx(share, abs=home[f"{name}_margin"])
        assert 0.005 < home[f"{name}_margin"] < 0.05
    assert home.gain == pytest.approx(home.caught - home.best_sellers)
    assert "clearly better" in str(report)


def test_with_nothing_to_learn_it_claims_no_gain():
    report = xdcf.Ranker().fit(dated(clubs(count=1))).report()
    assert "could be chance" in str(report).splitlines()[0]


def test_it_counts_what_is_shown_and_finds_what_to_leave_out(tmp_path):
    model().save(tmp_path / "m.xdcf")
    report, listed = xdcf.load(tmp_path / "m.xdcf").report(), model().recommend()
    assert report.to_html() == model().report().to_html()
    shares = report.products.set_index("item").share
    np.testing.assert_allclose(shares[shares > 0].sort_index(), listed.groupby("item").size() / 900)
    why = report.leave_out.set_index("item").why.to_dict()
    last = pd.to_datetime(orders().query("item == 7").timestamp.max(), unit="s")
    assert why == {0: "fee or postage", 1: "fee or postage", 7: f"last sold on {last:%Y-%m-%d}"}
    assert not {0, 1, 7} & set(model().recommend(deny=report.leave_out).item)


def test_it_names_no_customer_unless_asked():
    assert not any(f"customer{x}" in model().report().to_html() for x in range(1, 10))
    assert "Customer customer12<" in model().report("customer12").to_html()


def test_variants_count_as_one_product():
    report = sized_model().report()
    assert len(report.products) == 120
    assert report.products.share.sum() == pytest.approx(10)


@pytest.mark.parametrize(
    ("fitted", "says"),
    [
        (lambda: xdcf.load(NO_USERS), "holds no customers"),
        (lambda: shop_model("Popular"), "holds no test"),
        (lambda: shop_model("BayesCF").forget(0).fold_in({"user": [1], "item": [62]}), "Home page"),
        (lambda: xdcf.Ranker().fit({"user": [1], "item": [1]}), "holds no test"),
    ],
)
def test_any_model_of_lists_has_one(fitted, says):
    assert says in fitted().report().to_html()


def test_the_command_writes_the_page_and_a_file_to_deny(run):  # noqa: F811
    model().save("m.xdcf")
    assert "Home page: the top ten caught" in run("report m.xdcf --leave-out deny.csv").out
    assert Path("m.html").read_text("utf-8") == model().report().to_html()
    listed = table(run("recommend m.xdcf -k 200 --stranger --deny deny.csv")).item
    assert set(range(120)) - set(listed) == {0, 1, 7}
    assert "is also an input" in run("report m.xdcf -o m.xdcf --force", 1).err


def test_the_page_in_a_browser(browser, tmp_path):
    report = model().report()
    report.to_html(tmp_path / "shop.html")
    browser.set_window_size(400, 900)
    browser.get((tmp_path / "shop.html").as_uri())
    text = browser.find_element(By.TAG_NAME, "body").text
    assert str(report) in text
    assert MARKUP in text
    assert "deny=[0, 1]" in text.replace("1, 0", "0, 1")
    assert len(browser.find_elements(By.TAG_NAME, "h2")) == 5
    (plot,) = browser.find_elements(By.TAG_NAME, "img")
    assert plot.get_property("naturalWidth") > 0
    assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
    assert (browser.title, browser.get_log("browser")) == ("How the lists do", [])
