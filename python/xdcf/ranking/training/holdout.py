"""The validation events that the blend learns from, held out as the lists will meet them.

Most cases are ordinary ones: the latest period of time, a user's next event, or events at random.
Beside the first or the third, some users lose their last event too, so that one fold teaches every
placement. Every fit also has users who are new to a domain, visitors with next to no history and,
given a catalogue, new items.
"""

from dataclasses import dataclass, replace
from typing import Final, Literal, Self, TypeAlias

import numpy as np
from numpy.random import Generator

from xdcf.arrays import Array, Codes, Domains, Doubles, Mask, between, owners, starts_of
from xdcf.data.histories import Histories, order_numbers
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.roles import INTEREST, WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals import SignalData
from xdcf.ranking.stats import THIN_SHARE, EventStats
from xdcf.ranking.training.cases import NEW_ITEMS, Cases, cases_under_way

Method: TypeAlias = Literal["time", "last", "random"]

# Chosen by their NDCG on validation rows (bench/README.md).
_CASES: Final = 8000  # ordinary ones; 20,000 gained nothing
_LAST_CASES: Final = (20_000, 0.025)  # but by "last": the most, and their share of the events
_NEXT_SHARES: Final = (0.015, 0.5)  # beside another method, of the events and of the users
_NEWCOMER_CASES: Final = 1500
_NEW_ITEM_CASES: Final = 2000
# Of the ordinary cases, asked again with a short history; more where a profile or a market helps.
_VISITOR_SHARES: Final = (0.06, 0.5)
_LEAST_VISITORS: Final = 150  # or the blend of a small shop would never meet a stranger
_VISITOR_LENGTHS: Final = (0, 0, 1, 2, 4)
_RANDOM_SHARE: Final = 0.12  # of a tested user's events
_TIME_EVENTS: Final = 5000
_TIME_SHARES: Final = (0.05, 0.1)  # of all events: the least, and the most for small data
# From here on a second fold costs too much, so where users are few the one period is the longest.
MANY_EVENTS: Final = 250_000
_LONGEST: Final = 0.15  # of the span, or the signals would be too stale
_NEWCOMER_SHARES: Final = {"time": 0.1, "last": 0.1, "random": 0.25}  # of users in several domains
_NEWCOMER_LENGTHS: Final = (0, 0, 0, 2, 8)  # the events that they keep in their new domain
_NO_MARKET_SHARE: Final = 0.05  # of the cases, which stand for a market that has no events
_NEW_ITEMS: Final = 500
_NEW_ITEM_SHARES: Final = (0.08, 0.17)
_MOST_NEXT_EVENTS: Final = 3  # for each user, where users are few


@dataclass(frozen=True)
class Holdout:
    """The plan of one fold, which each shard carries out for itself."""

    method: Method
    now: float  # the present of the cases; by time, events are held out from then on
    end: float  # no event from then on is an answer
    domains: Domains  # by item
    new_items: Mask  # hidden from the signals altogether
    shards: int
    seed: int
    fold: int
    stats: EventStats
    is_second: bool = False  # another method has held events out of this fold

    @classmethod
    def of(
        cls, data: SignalData, method: Method, times: Doubles, described: Mask, fold: int
    ) -> Self:
        """Each ``fold`` holds out other events: by time, the period before the last fold's.

        ``times`` is a sorted sample of the events', and new items are drawn from the ``described``.
        """
        now, end = data.now, np.inf
        if method == "time":
            share = np.clip(_TIME_EVENTS / data.event_count, *_TIME_SHARES)
            short, long = np.quantile(times, 1 - np.array(_TIME_SHARES))
            may_widen = data.event_count >= MANY_EVENTS and now - long < _LONGEST * data.stats.span
            if may_widen and data.shards.total(_users_since, short) < _CASES / 2:
                share = _TIME_SHARES[1]
            start, stop = (times[int((1 - x * share) * (len(times) - 1))] for x in (fold + 1, fold))
            now, end = max(start, np.nextafter(times[0], np.inf)), stop if fold else np.inf
        new_share = np.clip(_NEW_ITEMS / max(described.sum(), 1), *_NEW_ITEM_SHARES)
        draws = np.random.default_rng([data.seed, 1, fold]).random(len(described))
        new_items = described & (draws < new_share)
        shards = len(data.shards)
        return cls(method, now, end, data.domains, new_items, shards, data.seed, fold, data.stats)

    def split(self, shard: Shard) -> tuple[Shard, list[Cases]]:
        """What the signals may be fitted on, and the cases of every placement."""
        rng = shard.generator(self.seed, 10 + self.fold)
        kept, found, known, answers = self._split(shard, rng)
        found += cases_under_way(shard, known, answers, self.stats, self.shards, rng)
        if self.method != "last" and self.stats.has_order:
            of_new_items = [x.asking(placement="next") for x in found if x.scope == NEW_ITEMS]
            kept, more, *_ = replace(self, method="last", is_second=True)._split(kept, rng)
            found += more + of_new_items
        for cases in found if self.stats.has_markets else ():
            assert cases.query.markets is not None
            cases.query.markets[rng.random(len(cases.answers)) < _NO_MARKET_SHARE] = NO_DOMAIN
        return kept, found

    def _split(self, shard: Shard, rng: Generator) -> tuple[Shard, list[Cases], Mask, Mask]:
        """By its own method. Also gives which events are kept, and which may be answers."""
        events, placement = shard.histories, "next" if self.method == "last" else "home"
        user, wanted = owners(events.starts), events.having(WANTED)
        if self.method == "time" and events.time is not None:
            wanted &= events.time < self.end
        orders = None
        if self.method == "last" and self.stats.has_orders:
            orders = order_numbers(events, self.stats.visit_gap)
        steps = wanted if orders is None else _first_lines(orders, wanted)
        held, of_new_item = self._held(shard, user, steps, rng), self.new_items[events.item]
        known = events.having(INTEREST) & ~held & ~of_new_item
        new_domain, hidden = self._newcomers(events, user, wanted & held, known, rng)
        kept = replace(shard, histories=events.take(is_kept := ~(held | of_new_item | hidden)))
        if self.method == "time" and (guests := shard.guests) and guests.time is not None:
            kept = replace(kept, guests=guests.take(guests.time < self.now))

        def cases(users: Array, is_answer: Mask) -> Cases:
            answers = Sparse(events.starts, events.item, shard.item_count).take(is_answer)
            histories = kept.histories.of_users(users)
            return Cases.of(shard, placement, users, histories, answers.rows(users))

        def some_users(is_answer: Mask, most: int) -> Array:
            users = shard.shuffled(np.unique(user[is_answer]), rng, self.stats.has_markets)
            return np.sort(users[: most // self.shards + 1])

        usual = held & wanted & (new_domain < 0)[user]
        users = some_users(usual, _CASES)
        if self.method == "last":
            found = [_next_cases(shard, usual, steps, orders, ~of_new_item)]
        else:
            found = [cases(users, usual)]

        count = _VISITOR_SHARES[shard.profiles is not None or self.stats.has_markets] * len(users)
        count = max(count, _LEAST_VISITORS / self.shards)
        visitors = users[rng.random(len(users)) * len(users) < count]
        short = _with_short_histories(cases(visitors, usual), rng)._replace(users=None)
        # Where users buy again, strangers would else seem never to buy a best seller.
        found.append(short.asking(deny=None) if self.stats.repeats else short)

        if of_new_item.any():
            wanted_new = of_new_item & wanted
            buyers = some_users(wanted_new, _NEW_ITEM_CASES)
            found.append(cases(buyers, wanted_new)._replace(scope=NEW_ITEMS))

        homes, scopes = self.domains[events.item], new_domain.copy()
        in_scope = wanted & (held | hidden if self.method == "random" else held)
        in_scope &= homes == new_domain[user]
        asked = np.unique(user[in_scope])
        # A thin domain has few of the answers, so some users are asked for a list of it alone.
        # Among many domains, such cases would only distort the whole lists.
        if self.stats.own_domains:
            sizes = np.bincount(homes, minlength=max(self.stats.own_domains) + 1)
            thin = [x for x in self.stats.own_domains if sizes[x] < THIN_SHARE * sizes.max()]
            if (is_thin := usual & np.isin(homes, thin)).any():
                scopes[user[is_thin]] = homes[is_thin]
                asked = np.append(asked, some_users(is_thin, _NEWCOMER_CASES))
                in_scope |= is_thin & (homes == scopes[user])
        scoped, scopes = cases(asked, in_scope), scopes[asked]
        for domain in np.unique(scopes).tolist():
            found.append(scoped.take(np.flatnonzero(scopes == domain))._replace(scope=domain))
        return kept, found, is_kept, held & wanted

    def _held(self, shard: Shard, user: Codes, wanted: Mask, rng: Generator) -> Mask:
        """Where whole orders are held out, only their first lines are ``wanted``."""
        events = shard.histories
        if self.method == "time":
            return np.zeros(len(events), bool) if events.time is None else events.time >= self.now
        wanted_counts = np.bincount(user[wanted], minlength=events.user_count)
        eligible = np.flatnonzero((wanted_counts > 0) & (events.counts() > 1))
        eligible = shard.shuffled(eligible, rng, self.stats.has_markets)
        most = _CASES // self.shards + 1

        if self.method == "random":
            # Test enough users that about ``most`` of them lose an event.
            expected_cases = np.cumsum(1 - (1 - _RANDOM_SHARE) ** wanted_counts[eligible])
            is_tested = np.zeros(events.user_count, bool)
            is_tested[eligible[: np.searchsorted(expected_cases, most) + 1]] = True
            # Reuse the random draws, so that folds do not overlap.
            draws = shard.generator(self.seed, 2).random(len(events), np.float32)
            return is_tested[user] & wanted & (draws // _RANDOM_SHARE == self.fold)

        eligible = eligible[(wanted_counts[eligible] > 1) | ~wanted[events.starts[eligible]]]
        if self.is_second:  # the first method's cases need signals that are nearly whole
            most = min(most, int(_NEXT_SHARES[0] * len(events)) + 1)
            eligible = eligible[: int(np.ceil(_NEXT_SHARES[1] * len(eligible)))]
        more = min(_LAST_CASES[0] // self.shards, int(_LAST_CASES[1] * len(events)))
        tested = eligible[: most if self.is_second else max(most, more)]
        held_counts = np.zeros_like(wanted_counts)
        most_each = min(-(-most // max(len(tested), 1)), _MOST_NEXT_EVENTS)
        most_each = 1 if self.stats.has_orders else most_each
        held_counts[tested] = np.clip(wanted_counts[tested] // 6, 1, most_each)
        # From a user's first held event on, all kinds are held.
        wanted_so_far = np.cumsum(wanted) - starts_of(wanted_counts)[user]
        return (held_counts[user] > 0) & (wanted_so_far > (wanted_counts - held_counts)[user])

    def _newcomers(
        self, events: Histories, user: Codes, answers: Mask, known: Mask, rng: Generator
    ) -> tuple[Array, Mask]:
        """The domain that each user is made new to, or -1, and the events hidden for that."""
        domain = self.domains[events.item]
        new_domain, hidden = np.full(events.user_count, -1, np.int16), np.zeros(len(events), bool)
        if not len(events) or not np.ptp(domain):
            return new_domain, hidden

        # One of each user's events at random picks the domain.
        picks = rng.permutation(np.flatnonzero(known if self.method == "random" else answers))
        picks = picks[: 200 * _NEWCOMER_CASES]
        new_domain[user[picks]] = domain[picks]
        inside = domain == new_domain[user]

        # Only some of the users who are known in another domain become newcomers.
        elsewhere = np.bincount(user[known & ~inside], minlength=events.user_count)
        eligible = rng.permutation(np.flatnonzero((new_domain >= 0) & (elsewhere > 0)))
        count = min(_NEWCOMER_SHARES[self.method] * len(eligible), _NEWCOMER_CASES / self.shards)
        is_newcomer = np.zeros(events.user_count, bool)
        is_newcomer[eligible[: int(count)]] = True
        new_domain[~is_newcomer] = -1

        places = np.flatnonzero(inside & known & is_newcomer[user])
        owner = user[places]
        counts = np.bincount(owner, minlength=events.user_count)
        kept_counts = np.minimum(rng.choice(_NEWCOMER_LENGTHS, events.user_count), counts // 2)
        hidden[places] = rng.random(len(places)) * counts[owner] >= kept_counts[owner]
        return new_domain, hidden


def _users_since(shard: Shard, time: float) -> int:
    events = shard.histories
    ends = events.starts[1:][events.counts() > 0] - 1
    return 0 if events.time is None else int(np.count_nonzero(events.time[ends] >= time))


def _first_lines(orders: Codes, wanted: Mask) -> Mask:
    first = np.zeros(len(orders), bool)
    first[np.flatnonzero(wanted)[np.unique(orders[wanted], return_index=True)[1]]] = True
    return first


def _next_cases(
    shard: Shard, answers: Mask, steps: Mask, orders: Codes | None, known: Mask
) -> Cases:
    """A case for each event or order among ``answers``, with all before it as its history."""
    events, places = shard.histories, np.flatnonzero(answers & steps)
    users = owners(events.starts)[places]
    starts, before = between(events.starts[users], places)
    wanted = Sparse(np.arange(len(places) + 1), events.item[places], shard.item_count)
    if orders is not None:
        lines = orders[answers], events.item[answers]
        wanted = Sparse.of_pairs(*lines, len(events), shard.item_count).rows(orders[places])
    return Cases.of(shard, "next", users, events.at(starts, before).take(known[before]), wanted)


def _with_short_histories(cases: Cases, rng: Generator) -> Cases:
    """With only the last few events. The signals know the others, so those may not be listed."""
    events = cases.histories
    user, lengths = owners(events.starts), rng.choice(_VISITOR_LENGTHS, events.user_count)
    place_from_end = events.starts[user + 1] - np.arange(len(events))
    is_kept = place_from_end <= lengths[user]
    deny = Sparse(events.starts, events.item, cases.answers.column_count).take(~is_kept)
    return cases.asking(histories=events.take(is_kept), deny=deny)
