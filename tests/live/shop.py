"""A shop of six clubs, and a client of its live service."""

import functools

from starlette.testclient import TestClient

import xdcf
from tests.ranking.planted import DAY, START, clubs, dated
from tests.serving.running import items_of
from xdcf.serving import create_app

END = START + 100 * DAY
ORDERS = dated(clubs()).astype({"user": str, "item": str})
PRODUCTS = ORDERS[["item"]].drop_duplicates(ignore_index=True)
PRODUCTS = PRODUCTS.assign(
    title=[f"club{int(x) % 6} thing" for x in PRODUCTS.item],
    price=PRODUCTS.index + 1,
    in_stock=True,
)


@functools.cache
def model():
    return xdcf.Ranker().fit(ORDERS, item_features=PRODUCTS)


def later_orders(seed=1, each=2):
    """What the same clubs go on to buy, as events."""
    rows = clubs(each=each, seed=seed).sample(frac=1, random_state=0).astype(str)
    return rows.assign(timestamp=END + 600 * rows.reset_index().index).to_dict("records")


class Client(TestClient):
    def __init__(self, file, store, headers=None, **options):
        super().__init__(
            create_app(file, store=store, **options), "http://localhost", headers=headers
        )

    def tell(self, *events):
        response = self.post("/v1/events", json={"events": events})
        assert response.status_code == 200, response.text
        return response.json()

    def listed(self, user, **options):
        return items_of(self.get("/v1/recommend", params={"user": user, **options}))

    def history(self, user):
        """Oldest first."""
        return items_of(self.get("/v1/history", params={"user": user, "k": 1000}))[::-1]

    def health(self):
        return self.get("/health").json()


def bought_by(user):
    return ORDERS[ORDERS.user == user].sort_values("timestamp").item.tolist()


def club_of(items):
    """The commonest."""
    found = [int(item) % 6 for item in items]
    return max(found, key=found.count)
