"""What the workers read is what one process reads."""

import re
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.cluster.shop import events, write_parts
from tests.data.exports import KEPT, LINES, unknown_platform
from tests.saved import event_log_of
from xdcf.data.reading.api import read_table
from xdcf.ranking.cluster.events import ClusterEvents

SIDES = dict.fromkeys(["interactions", "item_features", "user_features"])


def quick(**settings):
    return xdcf.Ranker(signals=["popularity"], **settings)


def assert_same_data(model, local):
    for side in ("users", "items"):
        ours, theirs = getattr(model.index, side), getattr(local.index, side)
        assert list(ours.values()) == list(theirs.values())
        assert list(ours.home) == list(theirs.home)
    assert model.index.scale_by_domain == local.index.scale_by_domain
    assert model.index.guests == local.index.guests
    for column in (each.name for each in fields(local.histories)):
        np.testing.assert_equal(getattr(model.histories, column), getattr(local.histories, column))
    ours, theirs = event_log_of(model), event_log_of(local)
    for name in ("kinds", "usual_kind", "roles"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert (ours.clock and ours.clock.latest) == (theirs.clock and theirs.clock.latest)
    guests = [sorted(each.guests.item) if each.guests else [] for each in (ours, theirs)]
    assert guests[0] == guests[1]
    pd.testing.assert_frame_equal(model.recommend(), local.recommend(), rtol=1e-4)


def rich_events():
    frame, rng = events(), np.random.default_rng(1)
    return frame.assign(
        user=frame.user.mask(rng.random(len(frame)) < 0.1, 0),
        event=rng.choice(["view", "buy", "cart"], len(frame), p=[0.6, 0.3, 0.1]),
        quantity=rng.choice([1, 2, -1], len(frame), p=[0.8, 0.15, 0.05]),
        domain=rng.choice(["books", "music"], len(frame)),
    )


@pytest.mark.parametrize(("shared", "target"), [("users", "buy"), ("items", None)])
def test_kinds_guests_returns_and_partitions(client, tmp_path, monkeypatch, shared, target):
    frame = rich_events()
    for name, rows in frame.drop(columns="domain").groupby(frame.domain):
        write_parts(rows, tmp_path / "events" / f"domain={name}", 2, row_group_size=400)
    monkeypatch.chdir(tmp_path)  # the workers stay where they are
    model = quick(target=target).fit("events/", client=client, shared=shared)
    assert_same_data(model, quick(target=target).fit("events/", shared=shared))
    notes = " ".join(model.notes)
    assert "2 shard(s)" in notes
    assert f"{(frame.quantity < 0).sum():,} row(s) have a negative quantity" in notes
    assert f"{(frame.user == 0).sum():,} event(s) have the user '0'" in notes
    if shared == "items":  # with no users, each market still lists all that it has sold
        bare = quick().fit("events/", client=client, shared=shared, keep_users=False)
        for code in range(len(model.domains)):
            assert bare.items_of(code).tolist() == model.items_of(code).tolist()


def test_what_one_part_alone_would_get_wrong(client, tmp_path):
    """The first part has one level of the scale, no kinds, and a user 0 who is busy only there."""
    frame = events().assign(rating=lambda x: 1.0 + x.item % 5, event="buy")
    frame.loc[:1000, "user"] = 7
    first = frame[-3000:].assign(rating=4.0, user=np.append([0] * 200, frame.user[-2800:]))
    write_parts(first.drop(columns="event"), tmp_path / "a", 1)
    write_parts(frame[:3000], tmp_path / "b", 1)
    model = quick().fit(tmp_path, client=client)
    assert_same_data(model, quick().fit(tmp_path))
    assert model.event_log.kinds == ("buy", "other")
    assert 0 in model.index.users.values()


def test_orders_are_judged_over_all_parts_and_kept_whole(client, tmp_path):
    """Within either part, each order has one line and each count has one user."""
    lines = pd.DataFrame({"order_id": np.tile(range(150), 2), "item": np.arange(300) % 7})
    lines["user"] = (lines.order_id % 9 + 1).where(lines.order_id < 100)
    write_parts(lines, tmp_path / "orders", 2)
    shards = ClusterEvents.read(client, tmp_path / "orders", {}, vars(quick()), SIDES).shards()
    sizes = [x.histories.counts()[-x.guest_orders :] for x in shards.fetch()]
    assert (len(sizes), np.concatenate(sizes).tolist()) == (2, [2] * 50)

    counts = lines.assign(user=np.repeat([1, 2], 150), order_id=np.tile(range(75), 4))
    write_parts(counts, tmp_path / "counts", 2)
    model = quick().fit(tmp_path / "counts", client=client)
    assert model.histories.order is None
    assert " ".join(model.notes).count("each span several users") == 1


def test_features_and_interactions(client, tmp_path):
    frame = events().astype({"user": str})
    write_parts(frame[:5000].rename(columns={"item": "thing"}), tmp_path / "orders")
    frame[5000:].to_csv(tmp_path / "views.csv", index=False)
    sides = {
        "item_features": pd.DataFrame({"item": range(130), "kind": list("abcdefghij") * 13}),
        "user_features": pd.DataFrame(
            {"user": map(str, range(100, 500)), "age": list("abcd") * 100}
        ),
        "interactions": tmp_path / "views.csv",
        "item": "thing",
    }
    model, local = (
        xdcf.Ranker(signals=["profile"]).fit(tmp_path / "orders", client=each, **sides)
        for each in (client, None)
    )
    assert list(model.index.users.values()) == list(local.index.users.values())
    np.testing.assert_equal(model.histories.item, local.histories.item)
    ours, theirs = (each.recommend(["450", "7"], 3, columns=["kind"]) for each in (model, local))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3)


def test_a_bad_row_is_named_by_its_file_and_row(client, tmp_path):
    frame = events().assign(rating=lambda x: 1.0 + x.item % 5)
    frame.loc[[5500, 10], "rating"] = 99, np.nan
    write_parts(frame, tmp_path, 1, row_group_size=1000)
    with pytest.raises(xdcf.DataError, match=r"part-0.parquet, row 5501: the rating 99"):
        quick().fit(tmp_path, client=client)
    frame.loc[20, "rating"] = 99
    write_parts(frame, tmp_path, 1, row_group_size=1000)
    model = quick().fit(tmp_path, client=client, invalid="drop")
    assert len(model.histories) == len(frame) - 2
    (note,) = (note for note in model.notes if "invalid" in note)
    assert note.fields["count"] == 2
    assert re.match(r"Left out 2 invalid row\(s\). The first: .*, row 21:", note)


def test_refusals(client, tmp_path, monkeypatch):
    write_parts(events(50).drop(columns="timestamp"), tmp_path, 2)
    with pytest.raises(xdcf.SettingError, match="read the events themselves"):
        quick().fit(events(), client=client)
    with pytest.raises(xdcf.SettingError, match=r"must be a dask\.distributed\.Client"):
        quick().fit(tmp_path, client="localhost")
    with pytest.raises(xdcf.SettingError, match="only to a fit on a cluster"):
        quick().fit(tmp_path, keep_users=False)
    with pytest.raises(xdcf.SettingError, match="needs the times"):
        quick(holdout="time").fit(tmp_path, client=client)
    with pytest.raises(xdcf.DataError, match="'sku'"):
        quick().fit(tmp_path, client=client, item="sku")
    monkeypatch.setattr("xdcf.ranking.cluster.events.BYTES_PER_ITEM", 10**12)
    with pytest.raises(xdcf.MemoryLimitError, match="Give the workers more memory"):
        quick().fit(tmp_path, client=client)
    (tmp_path / "part-1.parquet").write_bytes((tmp_path / "part-1.parquet").read_bytes()[:-20])
    with pytest.raises(xdcf.DataError, match=r"part-1\.parquet: it is damaged"):
        quick().fit(tmp_path, client=client)


def test_daily_files_that_differ_and_the_model_s_memory_of_them(client, tmp_path):
    frame = events(600).rename(columns={"item": "thing"})
    for day, kind, ids in [(2, "Buy", int), (3, "buy", float), (25, "view", int)]:
        rows = frame[day % 3 :: 3].assign(timestamp=f"{day:02}/01/2025", event=kind)
        rows.astype({"user": ids}).to_csv(tmp_path / f"{day}.csv", index=False)
    model = quick().fit(tmp_path, client=client, item="thing")
    assert_same_data(model, quick().fit(tmp_path, item="thing"))
    today = read_table(tmp_path / "2.csv", "events", model.index)
    assert set(today.timestamp) == {pd.Timestamp("2025-01-02").timestamp()}
    with pytest.raises(xdcf.DataError, match="Say which"):
        quick().fit(tmp_path / "?.csv", client=client, item="thing")


def test_every_worker_takes_the_columns_that_the_first_file_s_cells_chose(client, tmp_path):
    rows = pd.DataFrame(unknown_platform()).assign(**{"Item": LINES.index})
    rows[LINES.order < 1088].to_csv(tmp_path / "1.csv", index=False)
    rows[LINES.order >= 1088].to_csv(tmp_path / "2.csv", index=False)
    model = quick().fit(tmp_path, client=client)
    assert_same_data(model, quick().fit(tmp_path))
    assert len(model.histories) == len(KEPT)
