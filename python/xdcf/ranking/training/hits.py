"""How many held-out purchases each placement's top ten caught, beside best sellers."""

from dataclasses import replace

import numpy as np

from xdcf.arrays import Array, owners
from xdcf.data.sparse import Sparse
from xdcf.ranking.scorer import Blend, Hits, Scorer, Signals
from xdcf.ranking.training.blend import linear_blend
from xdcf.ranking.training.cases import ALL_ITEMS, Cases, Validation, of_placement, sampled


def count_hits(
    blends: dict[str, Blend], validation: Validation, most: int, hidden: float, threads: int
) -> dict[str, Hits]:
    """From about ``most`` ordinary cases of each placement. "again" shares the default's.

    The holdout has ``hidden`` a share of the items, which would have taken that share of a top ten.
    """
    ordinary = [(fit, x) for fit, x in validation if x.scope == ALL_ITEMS and x.users is not None]
    sources = {name: name for name in blends}
    if validation[0][0].stats.repeats:
        sources["again"] = next(iter(blends))
    found, length = {}, 10 * (1 - hidden)
    popularities = {id(signals): _popularity(signals) for signals, _ in ordinary}
    for placement, source in sources.items():
        parts = []
        for signals, cases in sampled(of_placement(ordinary, source), most):
            shown, popularity = _as_shown(cases, signals, placement), popularities[id(signals)]
            parts.append(_caught(signals, popularity, shown, blends[source], length, threads))
        if not parts or not (table := np.hstack(parts)).size:
            continue
        # One customer's purchases are not independent, so the variances are over customers.
        customer = np.unique(table[0], return_inverse=True)[1]
        counts = np.array([*table[1:], table[1] - table[2]])
        variances = [(np.bincount(customer, x - x.mean()) ** 2).sum() + 1 for x in counts]
        found[placement] = Hits(len(customer), counts.sum(axis=1), np.array(variances))
    return found


def _as_shown(cases: Cases, signals: Signals, placement: str) -> Cases:
    """Under the placement's default filters, with only answers that had sold before."""
    query, answers, sold = cases.query, cases.answers, signals.item_users > 0
    seen = cases.histories.seen(len(sold)).rows(query.users)
    counts = sold[answers.columns]
    if placement != "cart":
        counts &= seen.holds(owners(answers.starts), answers.columns) == (placement == "again")
    fields = {"allowed": sold, "exclude_seen": placement not in ("again", "cart")}
    cases = cases.asking(allow=seen if placement == "again" else None, **fields)
    answers = answers.take(counts)
    return cases._replace(answers=answers).take(np.flatnonzero(answers.counts()))


def _popularity(signals: Signals) -> Signals:
    """Only the columns by which best sellers are ranked."""
    names = sorted(signals.fitted.keys() & {"popularity", "markets"})
    return replace(signals, fitted={x: replace(signals.fitted[x], links={}) for x in names})


def _caught(
    signals: Signals, popularity: Signals, cases: Cases, blend: Blend, length: float, threads: int
) -> Array:
    """For each answer: its user, whether the blend lists it, and whether best sellers do."""
    assert cases.users is not None
    assert cases.query.placement is not None
    row, item = owners(cases.answers.starts), cases.answers.columns
    found = [np.maximum(cases.users, ~cases.users)[row]]
    lengths = length + np.random.default_rng(0).random((len(cases.answers), 1))
    best_sellers = linear_blend(popularity, {"popularity.log_share": 1, "markets.lift": 1})
    for own, each in [(signals, blend), (popularity, replace(best_sellers, depth=1))]:
        lists = Scorer(own, {cases.query.placement: each}).top(cases.query, 10, threads)
        lists.items[np.arange(1, 11) > lengths] = -1
        found.append(Sparse.of_lists(lists.items, len(signals.members)).holds(row, item))
    return np.array(found, np.int64)
