"""Cases of an order or a visit that is under way, drawn from one fold's held-out events."""

from typing import Final

import numpy as np

from xdcf.arrays import Array, Mask, owners, runs
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.shards import Shard
from xdcf.ranking.training.cases import Cases
from xdcf.ranking.visits import order_numbers, places_within, visit_numbers

_BASKET_SIZES: Final = (1, 1, 2, 2, 3, 5, 10)
_DRAWS_AN_ORDER: Final = 3  # where orders are few
_STRANGER_SHARE: Final = 0.5


def cart_cases(
    shard: Shard, known: Mask, answers: Mask, gap: float, most: int, rng: np.random.Generator
) -> Cases:
    """Some lines of an order are the basket, and its other lines among ``answers`` are wanted."""
    events = shard.histories
    numbers, lines = order_numbers(events, gap), np.flatnonzero(events.having(WANTED))
    by_order = Sparse.of_pairs(numbers[lines], lines.astype(np.int32), len(events), len(events))
    orders = np.unique(numbers[answers])
    orders = orders[by_order.counts()[orders] > 1]
    orders = np.resize(rng.permutation(orders), min(most, _DRAWS_AN_ORDER * len(orders)))
    drawn = by_order.rows(orders)
    row, first = owners(drawn.starts), drawn.columns[drawn.starts[:-1]]
    places = drawn.columns[(row + rng.random(len(row))).argsort()]
    sizes = np.minimum(rng.choice(_BASKET_SIZES, len(orders)), drawn.counts() - 1)
    in_basket, items = (
        places_within(row) < sizes[row],
        Sparse(drawn.starts, events.item[places], shard.item_count),
    )

    users = owners(events.starts)[first]
    users[rng.random(len(users)) < _STRANGER_SHARE] = -1
    starts, own = runs(events.starts, users)
    is_earlier = known[own] & (numbers[own] < orders[owners(starts)])
    cases = Cases.of(
        shard, "cart", users, events.at(starts, own).take(is_earlier), items.take(answers[places])
    )
    # The other lines are in the signals, so they are neither right nor wrong.
    deny = items.take(in_basket | ~answers[places])
    return cases._replace(query=cases.query.changed(baskets=items.take(in_basket), deny=deny))


def visit_cases(
    shard: Shard, known: Mask, answers: Mask, gap: float, most: int, rng: np.random.Generator
) -> Cases:
    """A visit so far is the end of the history, and the event that follows is wanted."""
    events = shard.histories
    before = places_within(visit_numbers(events, gap))
    places = np.flatnonzero(answers & (before > 0))
    # Early clicks count more, or a few long visits would make most cases.
    places = np.sort(places[(rng.random(len(places)) * before[places] ** 0.5).argsort()[:most]])
    users, opening = owners(events.starts)[places], places - before[places]
    is_stranger = rng.random(len(users)) < _STRANGER_SHARE
    starts, own = between(np.where(is_stranger, opening, events.starts[users]), places)
    histories = events.at(starts, own).take(known[own] | (own >= opening[owners(starts)]))
    wanted = Sparse(np.arange(len(places) + 1), events.item[places], shard.item_count)
    return Cases.of(shard, "visit", np.where(is_stranger, -1, users), histories, wanted)


def between(begins: Array, ends: Array) -> tuple[Array, Array]:
    """As ``runs``, for the places from each of ``begins`` up to its end."""
    # Every other run between these bounds is wanted.
    bounds = np.stack([begins, ends], axis=1).ravel()
    return runs(np.append(bounds, 0), np.arange(0, len(bounds), 2))
