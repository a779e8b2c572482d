import time

import numpy as np
import pytest

import xdcf
from tests.live.shop import ORDERS, Client, model
from tests.live.simulation import first_verdict, looks_of
from tests.serving.running import eventually, items_of
from xdcf.live.results import Results
from xdcf.live.store import Store
from xdcf.live.trials import Trial
from xdcf.storage.model_file import version_of

USERS = [str(user) for user in range(100)]


def test_a_share_of_users_is_stable_and_grows_without_moving_anyone():
    few, more = ([*filter(Trial.of(x).has, map(str, range(20_000)))] for x in ("a=0.1", "dir/a=.3"))
    assert (len(few), len(more)) == pytest.approx((2000, 6000), rel=0.05)
    assert {*few} < {*more}
    assert few[:4] == ["9", "10", "19", "23"]  # other machines and later releases must agree
    for text in ("a", "a=0", "a=1", "a=10%", "=0.1"):
        with pytest.raises(xdcf.SettingError, match="a model and its share"):
            Trial.of(text)


@pytest.mark.parametrize("name", ["best-sellers", "other.xdcf"])
def test_each_user_gets_their_arm_s_model_with_their_live_events(file, name, monkeypatch):
    monkeypatch.chdir(file.parent)
    (other := xdcf.Popular(half_life="30D").fit(ORDERS)).save("other.xdcf")
    client, trial = Client(file, "events.db", trial=f"{name}=0.3"), Trial.of(f"{name}=0.3")
    answer = client.post("/v1/recommend", json={"users": USERS[:20], "k": 3}).json()
    assert (answer["arm"], [x["user"] for x in answer["items"][::3]]) == (None, USERS[:20])
    for user in USERS[:20]:
        arm, own = ("trial", other) if trial.has(user) else ("control", model())
        version = version_of(file.with_name(name) if own is other and "." in name else file)[0]
        expected = [(x, arm, version) for x in own.recommend(user, k=3).item]
        entries = [
            (x["item"], x["arm"], x["version"]) for x in answer["items"] if x["user"] == user
        ]
        assert entries == expected

    user = next(filter(trial.has, USERS))
    first, second, third = client.listed(user, k=3)
    client.tell({"user": user, "item": first})
    client.put("/v1/items", json={"items": [{"item": second, "in_stock": False}]})
    response = client.get(f"/v1/recommend?user={user}&k=1")
    assert (items_of(response), response.json()["arm"]) == ([third], "trial")
    assert len(client.listed(user, diversity=0.5)) == 10
    client.delete(f"/v1/users/{user}")
    assert client.listed(user, k=1, placement="again") == []


def test_results_count_what_each_user_bought_after_their_first_list(run, file, store):
    client, trial = Client(file, store, trial="best-sellers=0.5"), Trial.of("best-sellers=0.5")
    users = [f"u{x}" for x in range(300)]
    for start in range(0, 300, 100):
        client.post("/v1/recommend", json={"users": users[start : start + 100], "k": 1})
    eventually(lambda: sum(Results.of(Store.open(store)).users) == 300)
    assert "too few users have bought" in run(f"results '{store}'").out

    buy = {"item": 1, "price": 2.5, "quantity": 2}
    events = [buy | {"user": x, "event": "purchase"} for x in users]
    events += [buy | {"user": x} for x in users if trial.has(x)] * 2
    events += [buy | {"user": x, "event": "refund"} for x in users if trial.has(x)]
    events += [
        {"user": "account", "visitor": users[0], "event": "login"},
        buy | {"user": "listless"},
    ]
    for ignored in [{"event": "view"}, {"timestamp": time.time() - 600}, {"rating": 4}]:
        events += [buy | {"user": x} | ignored for x in users[:50]]
    client.tell(*events)
    count = sum(map(trial.has, users))
    said = run(f"results '{store}' --picture trial.png").out
    assert f"{count} users got its lists, and {300 - count} users the usual ones" in said
    assert "Purchases: the trial sells more. It has 2.000 for each user, against 1.000" in said
    assert "Revenue: the trial sells more. It has 10.000 for each user, against 5.000" in said
    assert file.with_name("trial.png").read_bytes().startswith(b"\x89PNG")

    Client(file, store).tell(
        *[buy | {"user": x} for x in users if not trial.has(x)] * 3
    )  # it is over
    assert run(f"results '{store}'").out == said
    Client(file, store, trial="best-sellers=0.5")  # so it was only a pause
    assert "Purchases: the trial sells less" in run(f"results '{store}' --trial best-sellers").out
    assert "'best-sellers=0.5'" in run(f"results '{store}' --trial x=0.1", 1).err


def test_daily_looks_find_a_planted_gain_and_seldom_a_false_one():
    false = [first_verdict(looks_of(seed, 3000, 0.1, rate=0.05))[1] != 0 for seed in range(100)]
    assert np.mean(false) < 0.05
    assert [first_verdict(looks_of(seed, 20_000, 0.5, 0.4))[1] for seed in range(5)] == [1] * 5
