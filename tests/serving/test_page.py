"""The page, in Chromium."""

from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

import xdcf
from tests.contract.shop import CATALOGUE, ORDERS
from tests.serving.running import eventually, running

USER = '<i>ann</i> & "1"'
MARKUP = "<img src=x onerror=\"document.title='run'\">"


def sku(item):
    return f"<b>{item}</b>,&#"


def test_the_page_finds_products_and_shows_each_placement_as_text(browser, tmp_path):
    catalogue = CATALOGUE.assign(item=CATALOGUE.item.map(sku), title=CATALOGUE.title + MARKUP)
    orders = ORDERS.assign(item=ORDERS.item.map(sku), user=ORDERS.user.astype(str))
    orders = orders.replace({"user": {"1": USER}}).sort_values("timestamp", ascending=False)
    model = xdcf.Ranker().fit(orders, item_features=catalogue)
    model.save(tmp_path / "shop.xdcf")
    titles = catalogue.set_index("item").title

    def texts(selector):
        shown = "[...document.querySelectorAll(arguments[0])].filter(x => x.checkVisibility())"
        return browser.execute_script(f"return {shown}.map(x => x.innerText)", selector)

    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def shows(box, items):
        expected = titles[items].tolist()
        eventually(lambda: texts(f"#{box}:not([aria-busy=true]) li bdi") == expected, 30)

    def loaded():
        script = "return performance.getEntriesByType('resource').map(x => x.name)"
        return browser.execute_script(script)

    options = {"log": tmp_path / "log", "env": {"XDCF_TOKEN": "key"}}
    with running(
        tmp_path / "shop.xdcf", "--columns", "brand,title", "--workers", 1, **options
    ) as service:
        browser.set_window_size(1300, 900)
        browser.get(service.url)
        eventually(find("#token").is_displayed)
        find("#token").send_keys("key", Keys.ENTER)
        shows("home", model.recommend(history=[]).item)
        assert texts("h2, h3") == ["For a stranger", "Home page", "Next order"]

        find("#user").send_keys(USER, Keys.ENTER)
        shows("history", orders.item[orders.user == USER][:10])
        for placement in ("home", "next", "again"):
            shows(placement, model.recommend(USER, placement=placement).item)
        expected = model.recommend(USER, reasons=True, columns="brand")
        assert expected.because.notna().any()
        for details, row in zip(texts("#home li"), expected.fillna("").itertuples(), strict=True):
            for part in (row.reason, row.item, row.brand, titles.get(row.because, "")):
                assert part in details
        left, right = find("#history").rect, find("#home").rect
        assert left["x"] + left["width"] <= right["x"]

        # By the arrows, by the mouse, and by an Enter that does not wait for the suggestions.
        find("#search").send_keys("HOSE 3")
        shows("suggestions", [sku(item) for item in (3, 30, 33, 36, 39)])
        find("#search").send_keys(Keys.DOWN, Keys.DOWN, Keys.UP, Keys.ENTER, "violin 49")
        shows("suggestions", [sku(49)])
        find("#suggestions li").click()
        find("#search").send_keys(sku(6), Keys.ENTER)
        picked = [sku(30), sku(49), sku(6)]
        shows("picked", picked)
        shows("rerank", model.rerank(USER, picked).item)
        shows("visit", model.recommend(USER, history=picked).item)
        shows("cart", model.recommend(USER, basket=picked).item)
        shows("similar", model.similar_items(sku(6)).similar_item)
        shows("together", model.bought_together(sku(6)).similar_item)

        assert not any("audience" in url or "diversity" in url for url in loaded())
        find("#find-audience").click()
        assert eventually(lambda: texts("#audience li bdi")) == list(model.audience(sku(6)).user)
        assert (texts("img, b, i, p"), browser.title) == ([], "xdcf: what shoppers see")

        # One placement fails, and the answers about a product come after it was removed.
        browser.execute_script("""
            const real = fetch, held = new Promise((resolve) => window.release = resolve);
            window.fetch = async (url, options) => {
              if (url.includes("similar")) return new Response('{"detail": "No."}', {status: 422});
              const response = await real(url, options);
              return url.includes("49") && url.includes("together") ? held : response;
            };""")
        find("#picked li:last-child button").click()
        shows("rerank", model.rerank(USER, picked[:2]).item)
        find("#picked li:last-child button").click()
        together = model.bought_together(sku(30)).similar_item
        shows("together", together)
        browser.execute_script("release({ok: false, text: () => 'Too late.'})")
        shows("cart", model.recommend(USER, basket=picked[:1]).item)
        assert texts("#similar p") == texts("p") == ["No."]
        assert texts("#rerank, #audience li") == []

        find("#domain").send_keys("music")
        shows("home", plain := model.recommend(USER, domain="music").item)
        find("input[type=range]").send_keys(Keys.END)
        shows("home", varied := model.recommend(USER, domain="music", diversity=1).item)
        assert varied.tolist() != plain.tolist()
        browser.set_window_size(375, 700)
        page = find("html")
        assert page.get_property("scrollWidth") == page.get_property("clientWidth")
        assert {url.startswith(f"{service.url}/") for url in loaded()} == {True}
        assert browser.get_log("browser") == []  # where a refused or failed load would be
