"""Fitting a ranking: signals without the held-out events, the blend on those, then all again."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Final, cast, get_args

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Floats, Mask, padded, unit_rows
from xdcf.data.clock import LEAST_DATE, UNDATED
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.errors import MemoryLimitError, SettingError
from xdcf.messages import ColumnOption, Option
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.scorer import DEPTH, Scorer, Signals
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.signals import SIGNALS, Embeddings, Signal, SignalData
from xdcf.ranking.stats import sampled_times
from xdcf.ranking.training.blend import fit_blends, normalised, only_default, single_blend
from xdcf.ranking.training.cases import ALL_ITEMS, NEW_ITEMS, Validation, case_count, of_placement
from xdcf.ranking.training.domain_sets import DomainSets
from xdcf.ranking.training.examples import ExampleWriter
from xdcf.ranking.training.hits import count_hits
from xdcf.ranking.training.holdout import MANY_EVENTS, Holdout, Method
from xdcf.runtime import progress, require_memory, serial_blas
from xdcf.storage.packing import rounded
from xdcf.storage.shapes import MisfitError, require

# Where one holdout gives the blend too few cases, small data has several folds. One period of time
# would otherwise teach it that period's hits. The second number bounds the further folds' events.
_ENOUGH_CASES: Final = 6000
_FOLD_EVENTS: Final = 1_500_000
# The most folds, below so many events.
_MOST_FOLDS: Final = {
    "time": [(100_000, 5), (MANY_EVENTS, 3), (np.inf, 1)],
    "last": [(np.inf, 1)],
    "random": [(30_000, 8), (np.inf, 3)],
}
_EVENTS_AN_ITEM: Final = 50  # an item costs a fit about as much as so many events
# So many cases of each placement are listed for the report, at about 5% of the fit's time.
_SIZE_A_COUNTED_CASE, _COUNTED_CASES = 1000, (500, 3000)
# A blend ages as a shop changes, so an update fits it again once the events have grown this much.
_REFIT_GROWTH: Final = 1.1
_MOST_REMATCHED: Final = 0.02  # of the events
# A rough estimate of a fit's peak, from the sizes of its arrays.
_BYTES_AN_EVENT: Final = 45
_BYTES_AN_ITEM: Final = 5000
_BYTES_A_USER: Final = 700

# So few items need no inverted index: all are in the pool anyway, as its most popular.
_FEWEST_INDEXED: Final = 12 * DEPTH
_SAMPLED_A_CELL: Final = 24
_K_MEANS_ROUNDS: Final = 2
_BLOCK_ROWS: Final = 2048

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RankerSettings:
    """How a blend of signals is fitted and updated. No result depends on ``threads``."""

    seed: int = 0
    holdout: str = "auto"  # without times, it is always "random"
    signals: Sequence[str] | None = None  # names from ``SIGNALS``; one alone is not blended

    def fit(
        self,
        index: Index,
        log: EventLog,
        cut: str,
        threads: int,
        shards: Shards[Shard] | None = None,
        added: Doubles | None = None,
    ) -> Ranking:
        """``cut`` is the method by which the data was split from its test rows, or ``"auto"``.

        The events are those of ``log``, or of a cluster's ``shards``. ``added`` is ``Ranking``'s.
        """
        if self.holdout == "time" and log.clock is None:
            problem = " needs the times of the events, and these have no timestamp column."
            advice = " Name one with ", ColumnOption("timestamp"), ", or leave it out."
            raise SettingError(Option("holdout", "time"), problem, *advice)
        if shards is None:
            shards = Shards([Shard.of(log, len(index.items), threads)])
            sizes = len(log.histories), len(index.items), len(index.users)
            needed = int(np.dot(sizes, (_BYTES_AN_EVENT, _BYTES_AN_ITEM, _BYTES_A_USER)))
            require_memory(needed, "Fitting the ranker", "Use fewer events, or fit on a cluster.")
        names, methods = self._names, list[Method]()

        def fitted(place: int, data: SignalData) -> Scorer:
            times = sampled_times(data.shards, data.now)
            methods.append(_method(cut if self.holdout == "auto" else self.holdout, data, times))
            return self._fit_scorer(data, methods[-1], times)

        may_differ = len(index.domains) > 1 and index.shared != "users"
        has_markets = may_differ and "markets" in names and len(names) > 1
        sets = DomainSets(index, log.by_product(), shards, self.seed, threads, has_markets)
        with serial_blas():
            ranking = sets.ranking(fitted, len(names) > 1, added)
        return replace(ranking, holdout=methods[0]) if len(names) > 1 else ranking

    def update(self, ranking: Ranking, index: Index, log: EventLog, threads: int) -> Ranking:
        """The same blend over signals that know all of ``log``, until that blend is stale."""
        for name in set(ranking.signals) - SIGNALS.keys():
            cause = f"The model has the signal {name!r}, and an update must fit it again."
            raise SettingError(f"{cause} Register it first, with xdcf.ranking.signals.register.")
        shard = Shard.of(log, len(index.items), threads)
        shards, count = Shards([shard]), int(shard.item_events.sum())
        added = np.full(len(index.items), log.now)
        added[: ranking.item_count] = UNDATED if ranking.added is None else ranking.added
        if ranking.holdout != "none" and count > _REFIT_GROWTH * ranking.event_count:
            with suppress(MemoryLimitError):
                return self.fit(index, log, ranking.holdout, threads, added=added)

        def updated(place: int, data: SignalData) -> Scorer:
            old = ranking.scorers[place].signals.fitted
            data = replace(data, previous=old, is_required=True, is_update=True)
            return replace(ranking.scorers[place], signals=_fit_signals(data, list(old)))

        has_markets = ranking.scorer_of is not None
        sets = DomainSets(index, log.by_product(), shards, self.seed, threads, has_markets, ranking)
        with serial_blas():
            new = sets.ranking(updated, ranking.holdout != "none", added)
        # The old signals are a poor start if one's code has changed, or many of the matches.
        rematched = np.flatnonzero(sets.products[: ranking.item_count] != ranking.product_of)
        is_stale = shard.item_events[rematched].sum() > _MOST_REMATCHED * count
        if is_stale or not all(scorer.has_all_features for scorer in new.scorers):
            return self.fit(index, log, ranking.holdout, threads, added=added)
        return replace(new, holdout=ranking.holdout, event_count=ranking.event_count)

    @property
    def _names(self) -> list[str]:
        usual = (name for name in SIGNALS if name != "ease")  # it adds nothing to "neighbours"
        return list(dict.fromkeys(usual if self.signals is None else self.signals))

    def _fit_scorer(self, data: SignalData, method: Method, times: Doubles) -> Scorer:
        names, sold = self._names, data.shards.total(attrgetter("item_events")) > 0
        follows_trends = method == "time" and data.stats.has_dates and names != ["popularity"]
        data = replace(data, stats=replace(data.stats, follows_trends=follows_trends))
        if len(names) == 1:
            return _alone(data, names[0])

        # The blend learns about new items that do sell. on_sale.py has the probability of that.
        described = np.zeros_like(sold)
        if data.catalogue is not None and "content" in names:
            described = data.catalogue.described & data.members & sold & ~data.offered
        holdout = Holdout.of(data, method, times, described, 0)
        first, validation = _fold(data, names, holdout, described)
        data, names = replace(data, is_required=True), list(first.fitted)
        default = "next" if method == "last" else "home"
        needed = -(-_ENOUGH_CASES // max(case_count(of_placement(validation, default)), 1))
        affordable = 1 + _FOLD_EVENTS // max(data.event_count, 1)
        most = next(folds for below, folds in _MOST_FOLDS[method] if data.event_count < below)
        for fold in range(1, min(needed, affordable, most)):
            holdout = Holdout.of(data, method, times, described, fold)
            signals, more = _fold(data, names, holdout, described)
            _require_same_features(first, signals)
            validation += more

        started, writer = time.perf_counter(), ExampleWriter(self.seed, data.threads)
        size = data.event_count + _EVENTS_AN_ITEM * int(sold.sum())
        blends = fit_blends(first, validation, default, size, writer)
        _log.info("Learned the blends by %s in %.2f s", method, time.perf_counter() - started)
        counted = int(np.clip(size / _SIZE_A_COUNTED_CASE, *_COUNTED_CASES))
        hidden, hits = holdout.new_items.sum() / max(sold.sum(), 1), {}
        if not only_default.get():
            hits = count_hits(blends, validation, counted, hidden, data.threads)
        cases = [x for _, x in validation if x.scope == ALL_ITEMS]
        writer = ExampleWriter(self.seed, data.threads)
        del validation
        signals = _fit_signals(replace(data, previous=first.fitted), names)
        _require_same_features(first, signals)
        period = (float(holdout.now), data.now) if follows_trends and data.now > LEAST_DATE else ()
        return Scorer(signals, normalised(blends, signals, cases, writer), period=period, hits=hits)


def _fold(
    data: SignalData, names: list[str], holdout: Holdout, described: Mask
) -> tuple[Signals, Validation]:
    """Signals fitted without some events, and the cases that should find those."""
    split = data.shards.map(holdout.split)
    kept = replace(data, shards=split.map(itemgetter(0)), now=holdout.now)
    signals = _fit_signals(kept, names)
    # An item that only held-out events name would give them away by being there at all.
    known = (kept.item_users > 0) | described | data.offered
    all_cases = split.total(itemgetter(1))
    allowed = {x.scope: known & (data.domains == x.scope) for x in all_cases}
    allowed |= {ALL_ITEMS: known, NEW_ITEMS: holdout.new_items}
    cases = (x.answerable(signals, allowed[x.scope], holdout.now) for x in all_cases)
    return signals, [(signals, x) for x in cases]


def _method(wanted: str, data: SignalData, times: Doubles) -> Method:
    """Every fit holds out some new users and items, so those cuts need no method of their own."""
    if data.stats.has_order and wanted in get_args(Method):
        return cast(Method, wanted)
    if not data.stats.has_order or times[0] == times[-1]:
        return "random"
    return "time" if data.stats.has_dates else "last"


def _fit_signals(data: SignalData, names: Sequence[str]) -> Signals:
    data.fitted.clear()
    for name in progress([x for x in SIGNALS if x in (*names, "popularity")], "Fitting the ranker"):
        started = time.perf_counter()
        try:
            if (signal := SIGNALS[name](data)) is None:
                continue
            require(isinstance(signal, Signal), "its fit must return a Signal or None")
            signal.check(len(data.members))
        except MisfitError as error:
            raise SettingError(f"The signal {name!r} cannot be used: {error}.") from error
        signal = _rounded(signal)
        embeddings = {part: _indexed(each, data) for part, each in signal.embeddings.items()}
        data.fitted[name] = replace(signal, embeddings=embeddings)
        _log.info("Fitted the signal %s in %.2f s", name, time.perf_counter() - started)
    return Signals(data.fitted.copy(), data.members, data.domains, data.stats)


def _require_same_features(first: Signals, later: Signals) -> None:
    for name in sorted({*first.features} ^ {*later.features}):
        rule = "A signal must give the same parts each time, once data.is_required is true."
        raise SettingError(f"Only some fits of one model gave the feature {name!r}. {rule}")


def _alone(data: SignalData, name: str) -> Scorer:
    signals = _fit_signals(replace(data, is_required=True), [name])
    if name not in signals.fitted:
        raise SettingError(
            f"The signal {name!r} has nothing to learn from: trend needs dates, transitions needs "
            "times, together needs orders or dates, content needs a catalogue, profile needs "
            "features of users, and markets and elsewhere need other signals."
        )
    return Scorer(signals, {"home": single_blend(signals, name)})


def _rounded(signal: Signal) -> Signal:
    """At the fit, so that its file is small and still gives the same lists."""
    links = {
        name: replace(x, table=replace(x.table, values=rounded(x.table.arrays[2])))
        for name, x in signal.links.items()
    }
    embeddings = {name: replace(x, items=rounded(x.items)) for name, x in signal.embeddings.items()}
    return replace(signal, links=links, embeddings=embeddings)


def _indexed(embeddings: Embeddings, data: SignalData) -> Embeddings:
    """With a cell of the inverted index for each item that they can bring, by spherical k-means."""
    has_vector = data.members & embeddings.items[:, :8].any(axis=1)
    if embeddings.space is not None:
        has_vector &= data.item_users == 0
    count = np.count_nonzero(has_vector)
    # A domain's own factors would bring much the same candidates as the joint ones.
    if not count or embeddings.blocks or np.count_nonzero(data.members) <= _FEWEST_INDEXED:
        return replace(embeddings, cells=None)

    vectors, cell_count = embeddings.items[has_vector, : _core.SKETCH_RANK], padded(int(count**0.5))
    order = np.random.default_rng([data.seed, 7]).permutation(count)
    sample = unit_rows(vectors[order[: _SAMPLED_A_CELL * cell_count]])
    centroids = np.resize(sample, (cell_count, sample.shape[1]))
    for _ in range(_K_MEANS_ROUNDS):
        sums = np.zeros_like(centroids)
        np.add.at(sums, _nearest(sample, centroids, data.threads), sample)
        centroids = unit_rows(sums)
    cells = np.full(len(has_vector), -1, np.int32)
    cells[has_vector] = _nearest(vectors, centroids, data.threads)
    return replace(embeddings, cells=cells)


def _nearest(vectors: Floats, centroids: Floats, threads: int) -> Codes:
    blocks = np.array_split(vectors, len(vectors) // _BLOCK_ROWS + 1)
    return np.concatenate([_core.product(x, centroids.T, threads).argmax(axis=1) for x in blocks])
