"""`xdcf update` and `xdcf fit` with a store, and going back."""

import re
import shutil
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from tests import postgres
from tests.contract import shop as rated_shop
from tests.live.shop import END, ORDERS, PRODUCTS, Client, bought_by, club_of, later_orders
from tests.serving.running import eventually
from xdcf.live.refresh import Refresh
from xdcf.live.store import Store
from xdcf.storage.model_file import version_of

STORE = "--store events.db"


@pytest.fixture
def plain(file):
    """For a test that only counts events, the model that is quickest to fit."""
    xdcf.Popular().fit(ORDERS, item_features=PRODUCTS).save(file)


def swapped(client, file):
    eventually(lambda: client.health()["version"] == version_of(file)[0])


def figures(said):
    return map(float, re.findall(r"0\.\d{4}", said))


def rows_in(file):
    """The user, the item and the kind of each event that a model holds."""
    model = xdcf.load(file)
    events, kinds = model.histories, np.array(model.event_log.kinds or ["other"])
    users = np.repeat(model.index.users.values(), events.counts())
    kinds = kinds[np.zeros(len(events), int) if events.kind is None else events.kind]
    return sorted(zip(users, model.index.items.values(events.item), kinds, strict=True))


def test_each_event_counts_once_through_updates_a_fit_and_rollbacks(run, file, plain, store):
    client, orders = Client(file, store), later_orders()
    ORDERS.to_csv("orders.csv", index=False)
    clicks = [{"visitor": "cookie", "item": x, "event": "view"} for x in ("0", "unheard-of")]
    client.tell(*orders, *clicks)
    client.delete("/v1/users/7")
    expected = bought_by("0") + [x["item"] for x in orders if x["user"] == "0"]

    said = run(f"update {file} --store '{store}' --keep 2").err
    assert "Erased 1 deleted user" in said
    assert "the new model's NDCG@10" in said
    swapped(client, file)
    assert client.history("cookie") == ["0", "unheard-of"]
    client.tell({"user": "0", "visitor": "cookie", "event": "login"}, {"user": "7", "item": 3})
    client.delete("/v1/users/8")
    expected += ["0", "unheard-of"]
    for command in [
        f"update {file} --store '{store}' --keep 2",
        f"fit orders.csv -o {file} --store '{store}' --keep 2 -m Popular",
    ]:
        run(command)
        swapped(client, file)
        assert [*map(client.history, ["0", "7", "8", "cookie"])] == [expected, ["3"], [], []]
        assert len(rows_in(file)) == 298 * 10 + 3
    assert [x.name for x in sorted(file.parent.glob("live.xdcf.*"))] == [
        "live.xdcf.2",
        "live.xdcf.3",
    ]
    assert "8" not in xdcf.load(f"{file}.2").index.users.values()
    for _ in range(2):
        run(f"rollback {file}")
        swapped(client, file)
        assert [*map(client.history, ["0", "7", "8"])] == [expected, ["3"], []]
    assert "No earlier" in run(f"rollback {file}", 1).err


def test_a_deletion_holds_for_a_backup_and_for_later_files(run, file, plain, client):
    shutil.copy(file, "backup.xdcf")
    ORDERS.to_csv("orders.csv", index=False)
    pd.DataFrame({"user": ["0", "1", "2"], "age": [30, 40, 50]}).to_csv("ages.csv", index=False)
    client.delete("/v1/users/0")
    sides = "--interactions orders.csv --user-features ages.csv"
    run(f"fit orders.csv {sides} -o {file} {STORE} -m Popular")
    postgres.execute("events.db", "create table gone as select * from xdcf_departures")
    postgres.execute("events.db", "delete from xdcf_departures")  # as in an earlier backup
    run(f"fit orders.csv -o {file} {STORE} -m Popular")
    postgres.execute("events.db", "insert into xdcf_departures select * from gone")
    run(f"update {file} orders.csv")
    assert "0" not in xdcf.load(file).index.users.values()
    shutil.copy("backup.xdcf", file)
    swapped(client, file)
    assert (client.history("0"), client.history("1")) == ([], bought_by("1"))


def test_a_clearly_worse_model_is_refused_and_deletions_are_applied(run, file, client):
    ORDERS.assign(item=ORDERS.item.sample(frac=1, random_state=0).values).to_csv("mixed.csv")
    client.tell(*later_orders())
    client.delete("/v1/users/0")
    said = run(f"fit mixed.csv -o {file} {STORE} --keep 1", 1).err
    new, served = figures(said)
    assert served > 3 * new
    assert rows_in(file) == sorted(
        (*x, "purchase") for x in ORDERS.query("user != '0'").values[:, :2]
    )
    assert not [*file.parent.glob("live.xdcf.*")]
    run(f"fit mixed.csv -o {file} {STORE} --allow-worse")
    assert len(rows_in(file)) == 299 * 10


def test_with_no_new_events_both_models_are_tested_without_the_latest(run, file, client):
    """The spoilt file has those events as they were, which must not flatter its model."""
    rows = ORDERS.sort_values("timestamp")
    rows.to_csv("good.csv", index=False)
    rows.iloc[:2160, 1] = rows.item[:2160].sample(frac=1, random_state=0).values
    rows.to_csv("spoilt.csv", index=False)
    assert "On the latest 240 events" in run(f"fit spoilt.csv -o {file} {STORE}", 1).err
    new, served = figures(run(f"fit good.csv -o {file} {STORE}").err)
    assert (new, len(rows_in(file))) == (pytest.approx(served, rel=0.15), 2400)


@pytest.mark.parametrize("command", ["update {} today.csv", "fit all.csv -o {} -m Popular"])
@pytest.mark.parametrize("is_updated_between", [False, True])
def test_of_a_kind_that_files_hold_only_later_events_count(
    run, file, plain, client, command, is_updated_between
):
    today = pd.DataFrame({"user": "ann", "item": ["1", "2"], "timestamp": [END + 100, END + 200]})
    today.to_csv("today.csv", index=False)
    pd.concat([ORDERS, today]).to_csv("all.csv", index=False)
    events = [("1", "buy", 97), ("1", "view", 90), ("2", None, 201), ("3", "buy", 300)]
    client.tell(
        *({"user": "ann", "item": x, "event": y, "timestamp": END + z} for x, y, z in events)
    )
    if is_updated_between:
        run(f"update {file} {STORE}")
    for _ in range(2):
        run(f"{command.format(file)} {STORE}")
        own = [(item, kind == "view") for user, item, kind in rows_in(file) if user == "ann"]
        assert sorted(own) == [("1", False), ("1", True), ("2", False), ("3", False)]
    assert sorted(xdcf.load(file).recommend("ann", placement="again").item) == ["1", "2", "3"]


def test_an_order_counts_once_under_a_cookie_and_under_an_address(run, file, plain, client):
    client.tell({"visitor": "cookie", "item": 1, "order": "#9", "timestamp": END + 5})
    run(f"update {file} {STORE}")
    row = {"user": "a@shop.example", "item": 1, "order": "#9", "timestamp": END + 1}
    pd.DataFrame([row]).to_csv("today.csv", index=False)
    run(f"update {file} today.csv {STORE}")
    assert rows_in(file)[2400:] == [("a@shop.example", "1", "purchase")]


def test_a_model_with_no_dates_takes_an_event_once(run, file):
    xdcf.Popular().fit(ORDERS[["user", "item"]]).save(file)
    client = Client(file, "events.db")
    pd.DataFrame({"user": "ann", "item": ["1", "2", "3"]}).to_csv("today.csv", index=False)
    client.tell({"user": "ann", "item": 1}, {"user": "ann", "item": 4})
    run(f"update {file} {STORE}")
    client.tell({"user": "ann", "item": 2})
    for _ in range(2):
        run(f"update {file} today.csv {STORE}")
        assert [item for user, item, _ in rows_in(file) if user == "ann"] == ["1", "2", "3", "4"]


def test_a_login_and_a_return_lose_nothing_that_files_hold(run, file, plain, client):
    client.delete("/v1/users/2")
    client.tell({"user": "1", "item": 5, "event": "view"}, {"user": "2", "item": 6})
    run(f"update {file} {STORE}")
    client.tell({"user": "ann", "visitor": "1", "event": "login"}, {"user": "2", "item": 7})
    pd.DataFrame({"user": [2, 3], "item": 7, "timestamp": time.time()}).to_csv("today.csv")
    run(f"update {file} today.csv {STORE}")
    swapped(client, file)
    assert [*map(client.history, ["1", "ann", "2"])] == [bought_by("1"), ["5"], ["6", "7"]]


def test_a_fit_from_the_store_alone_with_its_products(run, file, client):
    client.tell(*ORDERS.to_dict("records"), {"user": "ann", "item": "4", "event": "view"})
    arrival = {"item": "new", "title": "club4 thing", "price": 5, "in_stock": True}
    client.put("/v1/items", json={"items": [*PRODUCTS.to_dict("records"), arrival]})
    run(f"fit {STORE} -o own.xdcf")
    model = xdcf.load("own.xdcf")
    assert (len(model.histories), model.event_log.roles.targets) == (2401, ["purchase"])
    assert club_of(model.similar_items("new").similar_item) == 4
    assert "no events yet" in run(f"fit --store {Store.open('empty.db', True).url}", 1).err


def test_an_update_adds_new_products_and_keeps_a_visit_going(run, file, client):
    new = [{"item": "new", "title": "club4 thing", "sold": 1}, {"item": "4", "in_stock": False}]
    client.put("/v1/items", json={"items": new})
    client.tell({"user": "0", "item": "10", "event": "view"})
    run(f"update {file} {STORE}")
    swapped(client, file)
    model = xdcf.load(file)
    alike = model.similar_items("new", k=19).similar_item
    assert (club_of(alike), "4" in alike.values) == (4, False)
    visit, home = (
        [*model.recommend("0", placement=x, deny=["10"]).item] for x in ("visit", "home")
    )
    assert client.listed("0") == visit != home


def test_ratings_stay_ratings_and_numbers_stay_numbers(run):
    rated_shop.ORDERS.to_parquet("rated.parquet")
    run("fit rated.parquet -o rated.xdcf -m Biases")
    events = [{"user": 900, "item": 1, "rating": 2}, {"user": 900, "item": 2, "event": "view"}]
    Client("rated.xdcf", "events.db").tell(*events)
    for command in ("update rated.xdcf", "fit rated.parquet -o rated.xdcf -m Biases"):
        run(f"{command} {STORE}")
        model = xdcf.load("rated.xdcf")
        own = model.histories.of_users(np.flatnonzero(model.index.users.values() == 900))
        assert own.stars.tolist() == [2, 0]


def test_a_flood_of_kinds_stops_no_update(run, file, plain, client):
    for turn in range(2):
        junk = [{"user": "a", "item": 1, "event": f"/page/{turn}/{x}"} for x in range(300)]
        client.tell(*junk, *[{"user": "b", "item": 2, "event": "view"}] * 2)
        assert len(client.history("a")) == 300 * (turn + 1)
        run(f"update {file} {STORE}")
        swapped(client, file)
    assert rows_in(file).count(("b", "2", "view")) == 4


def test_forget_reaches_kept_models_and_info_tells_of_both_files(run, file, plain, client):
    client.tell({"user": "ann", "item": 1, "event": "view", "timestamp": "2025-06-01T12:30"})
    run(f"update {file} {STORE} --keep 1")
    assert "its store still has their events" in run(f"forget {file} 0").err
    assert "0" not in xdcf.load(f"{file}.1").index.users.values()
    swapped(client, file)
    facts = " ".join(run(f"info {file}").out.split())
    assert f"version {client.get('/v1/recommend').json()['version']} format 3" in facts
    assert "events 2,393 (2,392 purchase, 1 view) dates 2023-11-14" in facts
    assert "to 2025-06-01 12:30 UTC users 300" in facts
    assert "events 1 (1 view) dates 2025-06-01 12:30" in " ".join(run("info events.db").out.split())


USERS = st.sampled_from(["0", "1", "ann"])
STEPS = st.tuples(
    st.sampled_from(["buy", "buy", "visit", "login", "delete", "update", "back"]), USERS
)


def test_any_sequence_of_steps_gives_the_histories_of_a_plain_dict(tmp_path_factory):
    first = xdcf.Popular().fit(ORDERS[:40])

    @given(st.lists(STEPS, min_size=10, max_size=14))
    @settings(max_examples=5)
    def check(steps):
        file = tmp_path_factory.mktemp("steps") / "m.xdcf"
        first.save(file)
        client, saved = Client(file, file.with_name("events.db")), [file.read_bytes()]
        plain = {"0": bought_by("0"), "1": bought_by("1"), "ann": [], "cookie": []}
        for at, (step, user) in enumerate(steps):
            if step in ("buy", "visit"):
                user, item = "cookie" if step == "visit" else user, ORDERS.item[at]
                client.tell({"user": user, "item": item})
                plain[user].append(item)
            elif step == "login":
                client.tell({"user": user, "visitor": "cookie", "event": "login"})
                plain[user], plain["cookie"] = plain[user] + plain["cookie"], []
            elif step == "delete":
                client.delete(f"/v1/users/{user}")
                plain[user] = []
            else:
                if step == "update":
                    refresh = Refresh(Store.open(file.with_name("events.db")), file, False, print)
                    refresh.update(file).save(file)
                    saved.append(file.read_bytes())
                else:
                    file.write_bytes(saved[at % len(saved)])
                swapped(client, file)
            for user in ("0", "1", "ann"):
                assert sorted(client.history(user)) == sorted(plain[user])

    check()
