"""Lists that the workers write."""

import errno
from pathlib import Path

import pytest

import xdcf
from tests.cluster.shop import assert_holds, events, write_parts

FRAME = events()


def test_lists_replace_earlier_lists_and_nothing_else(client, tmp_path):
    model = xdcf.Ranker(signals=["neighbours"]).fit(FRAME)
    folder, options = tmp_path / "lists", {"deny": FRAME[::7][["user", "item"]], "k": 4}
    write_parts(model.recommend(), folder, 3)
    with pytest.raises(xdcf.SettingError, match="not a part of earlier lists"):
        model.write_lists(write_parts(FRAME, tmp_path / "events"), client=client)
    with pytest.raises(xdcf.UnsupportedError):
        model.write_lists(folder, client=client, by="rating")
    assert_holds(folder, model.recommend())

    assert model.write_lists(folder, client=client, **options) == 400
    assert_holds(folder, model.recommend(**options))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["events", "lists"]


def test_a_cluster_pools_variants_and_obeys_the_rules(client, tmp_path):
    items = FRAME[["item"]].drop_duplicates().reset_index(drop=True)
    products = items.assign(
        handle=items.index // 2, margin=items.index % 7, sold_out=items.index < 9
    )
    models = [xdcf.Ranker(signals=["popularity"], product="handle") for _ in range(2)]
    models[0].fit(FRAME, item_features=products)
    models[1].fit(write_parts(FRAME, tmp_path / "events"), item_features=products, client=client)
    rules = {"where": {"margin": {"min": 2}}, "boost": "margin", "diversity": 0.5, "offset": 3}
    models[1].write_lists(tmp_path / "lists", client=client, **rules)
    assert_holds(tmp_path / "lists", models[0].recommend(**rules))


def test_lists_reach_a_mount_point(client, tmp_path, monkeypatch):
    model = xdcf.Ranker(signals=["popularity"]).fit(FRAME)
    folder, replace = tmp_path / "volume", Path.replace

    def within_a_mount(source, target):
        if source.is_relative_to(folder) != target.is_relative_to(folder):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", within_a_mount)
    for name in ("lost+found", ".parts.0123abcd.tmp"):  # the second is from a killed run
        (folder / name).mkdir(parents=True)
    assert model.write_lists(folder, client=client) == 400
    (folder / "lost+found").rmdir()
    assert_holds(folder, model.recommend())
    assert not list(tmp_path.rglob(".*"))
