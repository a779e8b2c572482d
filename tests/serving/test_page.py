"""The page, in Chromium."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import xdcf
from tests.contract.shop import CATALOGUE, ORDERS
from tests.serving.running import eventually, running

USER = '<i>ann</i> & "1"'
MARKUP = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.add_argument("--headless")
    options.add_argument("--no-sandbox")  # which root, as in a container, cannot have
    options.add_argument("--disable-dev-shm-usage")
    options.add_argument("--no-proxy-server")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def sku(item):
    return f"<b>{item}</b>&#"


def test_the_page_shows_a_history_beside_its_list_as_text(browser, tmp_path):
    catalogue = CATALOGUE.assign(item=CATALOGUE.item.map(sku), title=CATALOGUE.title + MARKUP)
    orders = ORDERS.assign(item=ORDERS.item.map(sku), user=ORDERS.user.astype(str))
    orders = orders.replace({"user": {"1": USER}}).sort_values("timestamp", ascending=False)
    model = xdcf.Ranker().fit(orders, item_features=catalogue)
    model.save(tmp_path / "shop.xdcf")
    titles = catalogue.set_index("item").title

    def texts(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(x => x.innerText)"
        return browser.execute_script(script, selector)

    def ask(**fields):
        for name, value in fields.items():
            browser.find_element(By.ID, name).clear()
            browser.find_element(By.ID, name).send_keys(value)
        browser.find_element(By.TAG_NAME, "button").click()

    options = {"log": tmp_path / "log", "env": {"XDCF_TOKEN": "key"}}
    with running(
        tmp_path / "shop.xdcf", "--columns", "brand,title", "--workers", 1, **options
    ) as service:
        browser.get(service.url)
        eventually(browser.find_element(By.ID, "token").is_displayed)
        ask(user=USER, token="key")
        expected = model.recommend(USER, reasons=True, columns="title")
        assert eventually(lambda: texts("#list bdi")) == expected.title.tolist()
        assert texts("#history bdi") == titles[orders.item[orders.user == USER]].tolist()
        assert expected.because.notna().any()
        for details, row in zip(texts("#list li"), expected.fillna("").itertuples(), strict=True):
            assert row.reason in details
            assert row.item in details
            assert titles.get(row.because, "") in details
        left, right = (browser.find_element(By.ID, name).rect for name in ("history", "list"))
        assert left["x"] + left["width"] <= right["x"]

        ask(user="", recent=f"{sku(3)}, {sku(6)}, {MARKUP}")
        assert eventually(lambda: texts("#notes p")) == [f"The model lacks: {MARKUP}"]
        assert texts("#history bdi") == titles[[sku(6), sku(3)]].tolist()
        expected = model.recommend(history=[sku(3), sku(6)], columns="title")
        assert texts("#list bdi") == expected.title.tolist()
        assert texts("#domain option") == ["All", "books", "music"]

        ask(user="nobody", recent="")
        eventually(lambda: "fallback list" in "".join(texts("#notes p")))

        assert (texts("img, b, i"), browser.title) == ([], "xdcf: look at a list")
        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert {each["name"].startswith(f"{service.url}/") for each in loaded} == {True}
        assert browser.get_log("browser") == []  # where a refused or failed load would be
