"""``fold_in`` and ``forget``, as a shop would run them each day."""

import time
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import xdcf
from tests.contract.registry import MODELS, RECOMMENDERS, make
from tests.contract.shop import CATALOGUE, DAY, ORDERS, START, shop_model
from tests.safety.tiny import RATINGS, answers, fitted, tiny
from xdcf.data.log.event_log import EventLog
from xdcf.storage.model_file import read_model_file
from xdcf.storage.packing import unpack
from xdcf.storage.shapes import MisfitError, check_all

FANS = np.arange(0, 150, 3)
HIT = pd.DataFrame({"user": FANS[::2], "item": 999, "domain": "books", "rating": 5})
HIT["timestamp"] = START + 101 * DAY


def reopened(model, folder):
    model.save(folder / "model.xdcf")
    return xdcf.load(folder / "model.xdcf")


@pytest.mark.parametrize("name", ["Ranker", "Biases", "BayesCF"])
def test_a_new_hit_reaches_as_many_lists_as_after_a_refit(name):
    orders, hit = ORDERS.drop(columns="timestamp"), HIT.drop(columns="timestamp")
    models = make(name).fit(orders).fold_in(hit), make(name).fit(pd.concat([orders, hit]))
    folded, refitted = ((each.recommend(FANS[1::2]).item == 999).sum() for each in models)
    assert folded >= 0.7 * refitted > 0


@pytest.mark.parametrize("name", RECOMMENDERS)
def test_new_ids_leave_other_predictions_alone(name, tmp_path):
    # These IDs sort before all the others.
    new = pd.DataFrame({"user": "a", "item": ["a1", "b1"], "domain": "books", "rating": 5})
    model = fitted(name)
    folded = reopened(model.fold_in(new), tmp_path)
    assert set(folded.recommend("a", k=99).item) == set(RATINGS.item) - {"b1"}
    assert "a1" in set(folded.recommend("u1", k=99).item)
    if model.abilities.predicts:
        assert folded.predict(RATINGS).equals(model.predict(RATINGS))


@pytest.mark.parametrize("shared", ["users", "items", "both", "none"])
def test_codes_are_sorted_at_the_fit_and_stay_through_updates_and_a_file(shared, tmp_path):
    batches = [
        pd.DataFrame({"user": list(users), "item": list(items), "domain": list(domains)})
        for users, items, domains in [("smm", "tmm", "qpq"), ("saz", "aym", "ppq"), ("b", "b", "q")]
    ]
    catalogue = pd.DataFrame({"item": ["m", "c"], "domain": "p", "price": [1, 2]})
    events = xdcf.read_events(batches[0], shared=shared)
    model = xdcf.Popular().fit(events, item_features=catalogue)
    assert list(dict.fromkeys(model.index.items.values())) == ["c", "m", "t"]
    for batch in batches[1:]:
        before, model = model.index, reopened(model.fold_in(batch), tmp_path)
        for role in ("user", "item"):
            old, new = before.labels(role), model.index.labels(role)
            assert list(new[: len(old)]) == list(old)
            assert len(new) > len(old)

    rows, index = pd.concat(batches), model.index
    pairs = index.encode(xdcf.read_events(rows, shared=shared).to_table())
    assert list(index.users.values(pairs.user)) == list(rows.user)
    assert list(index.items.values(pairs.item)) == list(rows.item)
    assert model.seen.holds(pairs.user, pairs.item).all()
    assert "a" not in set(model.recommend(deny=["a"]).item)
    assert set(model.forget(["a", "m"]).index.users.values()) == {"b", "s", "z"}


@pytest.mark.parametrize(
    ("name", "home", "shared", "fault"),
    [
        ([0, 0], [0, 1], False, "has no code"),
        ([1, 0, 1], [0, 0, 0], False, "has two codes"),
        ([1, 0, 1], [0, 0, 1], True, "has two codes"),
        ([2, 0], [0, 0], True, "range"),
    ],
)
def test_a_file_s_codes_may_have_any_order_but_each_id_has_one(name, home, shared, fault):
    index = fitted("Popular").index
    users = replace(index.users, names=index.users.names[:2], shared=shared)
    check_all(replace(users, name=np.int32([1, 0]), home=np.int16([0, 0])), index.sizes)
    with pytest.raises(MisfitError, match=fault):
        check_all(replace(users, name=np.int32(name), home=np.int16(home)), index.sizes)


@pytest.mark.parametrize("name", ["Ranker", "Biases", "BayesCF"])
def test_new_products_join_by_their_catalogue_rows(name, tmp_path):
    new = CATALOGUE.tail(3).assign(item=[900, 901, 902])
    model = reopened(shop_model(name).fold_in(item_features=new), tmp_path)
    listed = model.recommend(range(150), k=1, allow=new.item, columns="title")
    assert (listed.item % 3 == listed.user % 3).mean() > 0.9
    assert set(listed.title) == set(new.title)
    with pytest.raises(xdcf.DataError, match="holds no item features"):
        make(name).fit(RATINGS).fold_in(item_features=new)


def test_the_order_in_which_items_arrived_changes_no_predicted_rating():
    products = [CATALOGUE.tail(1).assign(item=item) for item in (100, 900)]
    ratings = pd.concat([HIT[:5].assign(item=100), HIT[:8].assign(item=900, rating=2)])
    one, other = (
        shop_model("BayesCF").fold_in(item_features=first).fold_in(ratings, item_features=second)
        for first, second in (products, products[::-1])
    )
    assert one.predict(ratings).equals(other.predict(ratings))


@pytest.mark.parametrize("name", ["BayesCF", "CFMPM"])
def test_the_latest_rating_wins_whenever_it_arrives(name):
    new = HIT.head(1).assign(item=3, domain="music")
    newer = make(name).fit(ORDERS).fold_in(new)
    expected = newer.predict(new).iloc[0]
    late, later = (new.assign(rating=1, timestamp=new.timestamp + x) for x in (-DAY, DAY))
    assert newer.fold_in(late).predict(new).iloc[0] == pytest.approx(expected, abs=1e-4)
    for row in (later, later.drop(columns="timestamp")):
        assert newer.fold_in(row).predict(new).iloc[0] < expected - 0.05


def test_ratings_under_an_unusual_name_do_not_pass_for_purchases():
    batch, model = ORDERS.head(50).rename(columns={"rating": "verdict"}), shop_model("Biases")
    for ask in (model.fold_in, lambda rows: model.recommend(history=rows)):
        with pytest.raises(xdcf.DataError, match="verdict"):
            ask(batch)


@pytest.mark.parametrize("dated", [True, False])
def test_a_batch_is_applied_once(dated, tmp_path):
    batch = HIT if dated else HIT.drop(columns="timestamp")
    once = reopened(shop_model("Ranker").fold_in(batch), tmp_path)
    with pytest.warns(xdcf.XdcfWarning, match="25 events was already applied"):
        twice = once.fold_in(batch[::-1])
    assert len(twice.histories) == len(ORDERS) + 25
    assert len(once.fold_in(batch.assign(item=4)).histories) == len(ORDERS) + 50


def test_a_batch_that_was_in_the_fit_is_skipped():
    model, last_day = shop_model("Ranker"), ORDERS.nlargest(20, "timestamp")
    with pytest.warns(xdcf.XdcfWarning, match="already"):
        assert len(model.fold_in(last_day).histories) == len(ORDERS)
    late = last_day.assign(timestamp=last_day.timestamp - 1)
    assert len(model.fold_in(late).histories) == len(ORDERS) + 20


ROW = st.tuples(
    st.sampled_from(["a", "b", None]),
    st.sampled_from("xy"),
    st.integers(START, START + 2),
    st.sampled_from(["buy", "refund"]),
)


@settings(max_examples=25)
@example(exports=[[("b", "y", START, "buy")] for _ in range(3)], at_once=True)
@given(
    exports=st.lists(st.lists(ROW, min_size=1, max_size=8), min_size=2, max_size=3),
    at_once=st.booleans(),
)
def test_overlapping_exports_hold_each_row_as_often_as_any_one_of_them(
    tmp_path_factory, exports, at_once
):
    exports[0].append(("a", "x", START, "buy"))
    frames = [pd.DataFrame(x, columns=["user", "item", "timestamp", "event"]) for x in exports]
    model, expected = xdcf.Popular().fit(frames[0]), Counter(exports[0])
    for rows in exports[1:]:
        expected |= Counter(rows)
    with warnings.catch_warnings(action="ignore", category=xdcf.XdcfWarning):
        for batch in [frames[1:]] if at_once else frames[1:]:
            model = model.fold_in(batch)
    model.save(path := tmp_path_factory.mktemp("updated") / "model.xdcf")
    description, arrays = read_model_file(path)
    log, found = unpack(EventLog, description["evidence"], "evidence", arrays), Counter()
    for events, users in [(log.histories, model.index.users.values()), (log.guests, [None])]:
        if events is not None:
            columns = np.repeat(users, events.counts()), model.index.items.values(events.item)
            found.update(
                zip(*columns, events.time, np.take(model.event_log.kinds, events.kind), strict=True)
            )
    assert found == expected


def test_an_update_warns_if_the_fit_s_kinds_may_be_under_another_name():
    rows = pd.DataFrame({"user": ["a", "b"], "item": "x"})
    model = xdcf.Popular().fit(rows.assign(event="buy"))
    with pytest.warns(xdcf.XdcfWarning, match="'what'. The fit had a column for 'event'"):
        model.fold_in(rows.assign(what="impression"))


def test_an_overlap_is_known_in_another_form_and_a_changed_rating_is_new():
    model, last = shop_model("Biases"), ORDERS.nlargest(20, "timestamp")
    text = pd.to_datetime(last.timestamp, unit="s").astype(str)
    other = pd.concat([last.assign(timestamp=text, quantity=2), HIT.assign(timestamp="2024-03-01")])
    assert len(model.fold_in(other).histories) == len(ORDERS) + len(HIT)
    changed = last.assign(rating=last.rating.where(last.index != last.index[0], 1))
    assert model.fold_in(changed).notes[0] == "Left out 19 events that the model had already."


def test_a_blend_is_fitted_again_once_the_events_have_grown_by_a_tenth():
    orders = ORDERS.sort_values("timestamp").drop(columns="rating")
    first, second = np.split(np.arange(len(orders) * 87 // 100, len(orders)), [80])
    model = xdcf.Ranker().fit(orders.iloc[: first[0]]).fold_in(orders.iloc[first])
    assert len(model.notes) == 1
    model = model.fold_in(orders.iloc[second])
    assert "fitted again" in model.notes[1]
    pd.testing.assert_frame_equal(model.recommend(), xdcf.Ranker().fit(orders).recommend())


def test_a_product_that_begins_to_sell_is_no_longer_new():
    unsold = shop_model("Ranker")
    before, after = (
        set(model.recommend(FANS[1::2], 1, allow=[60], reasons=True).reason)
        for model in (unsold, unsold.fold_in(HIT[:5].assign(item=60)))
    )
    assert before <= {"new", "new and similar"}
    assert not after & {"new", "new and similar"}


def test_only_a_forgotten_user_s_later_rows_bring_them_back(tmp_path):
    users = pd.DataFrame({"user": range(150), "club": [f"club {x % 3}" for x in range(150)]})
    model = xdcf.Popular().fit(ORDERS, user_features=users).forget([3, 777], unknown="ignore")
    model, own = reopened(model, tmp_path), ORDERS[ORDERS.user == 3]
    old = [own, own.drop(columns="timestamp"), own.assign(timestamp=4_070_908_800)]
    old += [own.assign(user=777, timestamp=time.time() - 60)]
    for rows in old:
        updated = model.fold_in(rows, user_features=users)
        assert not {3, 777} & set(updated.index.users.values())
        assert updated.notes[0] == f"Left out {len(own)} earlier events of forgotten users."
    back = model.fold_in(pd.concat([own, own[:1].assign(timestamp=time.time() + 60)])).fold_in(own)
    assert len(back.histories) == len(ORDERS) - len(own) + 1


def test_a_user_who_is_forgotten_in_one_domain_is_not_barred_from_another():
    events = xdcf.read_events(ORDERS, shared="none")
    model = xdcf.Popular().fit(events).forget(pd.DataFrame({"user": [3], "domain": "books"}))
    rows = ORDERS[ORDERS.user == 3].assign(timestamp=START)
    added = len(model.fold_in(rows).histories) - len(model.histories)
    assert added == (rows.domain == "music").sum() > 0


@pytest.mark.parametrize("name", MODELS)
def test_nothing_of_a_forgotten_user_is_left_in_the_file(name, tmp_path):
    # No other size of the model is near 69, so an array that long is by user.
    frame = pd.concat([RATINGS.assign(user=f"{copy}-" + RATINGS.user) for copy in range(10)])
    frame = frame[frame.user != "5-u6"].replace({"user": {"2-u3": "2-secret"}})
    side = {}
    if name == "BayesCF":
        side["user_features"] = pd.DataFrame({"user": frame.user.unique(), "age": range(69)})
    model, others = tiny(name).fit(frame, **side), frame[frame.user != "2-secret"]
    files = tmp_path / "before", tmp_path / "after"
    model.save(files[0])
    model.forget("2-secret").save(files[1])

    assert b"secret" in files[0].read_bytes()
    assert b"secret" not in files[1].read_bytes()
    before, after = (read_model_file(file)[1] for file in files)
    for key, array in before.items():
        if array.ndim and not key.endswith(".utf8") and len(array) in (69, 70, 71, len(frame)):
            gone = len(frame) - len(others) if len(array) == len(frame) else 1
            assert len(after[key]) == len(array) - gone, key
    forgetful = xdcf.load(files[1])
    if model.abilities.predicts:
        stranger = frame[frame.user == "2-secret"]
        expected = forgetful.predict(stranger.assign(user="stranger"), unknown="ignore")
        with pytest.warns(xdcf.XdcfWarning, match="1 unknown user"):
            assert forgetful.predict(stranger).equals(expected)
    if name not in ("PCC", "CBS", "CBT", "CFOPM_2"):  # whose users lose a neighbour
        expected, found = (answers(each, others) for each in (model, forgetful))
        for question in expected.keys() - {"relevance"}:
            np.testing.assert_allclose(found[question], expected[question], atol=1e-5)


@pytest.mark.parametrize("name", ["PCC", "CBS"])
def test_the_other_users_keep_their_other_neighbours(name, train, test):
    model, others = make(name).fit(train), test[test.user != "u1"]
    changes = (model.forget("u1").predict(others) - model.predict(others)).abs()
    assert 0 < changes.mean() < 0.03
    assert changes.min() == 0


def test_forgetting_leaves_other_lists_alone_and_names_its_mistakes():
    model = shop_model("Ranker")
    assert model.forget([0, 5]).recommend([1, 9]).equals(model.recommend([1, 9]))
    with pytest.warns(xdcf.XdcfWarning, match="1 unknown user, 'ann'"):
        assert model.forget(["ann", "3"]).notes[0].startswith("Forgot 1 user and")
    with pytest.raises(xdcf.DataError, match="all the model's users"):
        model.forget(range(150))


def test_ids_are_denied_and_forgotten_in_either_spelling_and_large_numbers_stay_exact(tmp_path):
    events = pd.DataFrame({"user": ["7.0", "b", "b"], "item": ["1.0", "1.10", "2.0"]})
    codes = pd.DataFrame({"item": ["1.0", "1.10"], "barcode": [2**53 + 1, 5]})
    model = xdcf.Popular().fit(events, item_features=codes)
    (ids := tmp_path / "ids.txt").write_text("1.0\n")
    assert list(model.recommend("b", exclude_seen=False, deny=ids).item) == ["1.10", "2.0"]
    assert model.recommend("b", exclude_seen=False, columns="barcode").barcode[0] == 2**53 + 1
    assert list(model.forget([7]).fold_in(events).index.users.values()) == ["b"]


def test_a_signal_that_was_asked_for_alone_stays_through_an_update():
    model = xdcf.Ranker(signals=["history"]).fit(ORDERS).fold_in(HIT)
    own = set(ORDERS.item[ORDERS.user == 1])
    assert set(model.recommend(1, len(own), exclude_seen=False).item) == own
