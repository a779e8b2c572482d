"""``quotes``: the sentences that cover most of what a user would be likely to say of an item."""

from dataclasses import replace
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import scipy

from xdcf.arrays import UNKNOWN, Array, Codes, Doubles, Floats, Offsets, owners, runs
from xdcf.constraints import Constraint
from xdcf.data.ids import IdColumn, as_column
from xdcf.data.reading.api import read_table
from xdcf.data.reading.source import as_sources
from xdcf.data.sparse import Sparse
from xdcf.data.table import Table
from xdcf.errors import DataError, warn
from xdcf.messages import ColumnOption
from xdcf.quoting.reviews import Reviews
from xdcf.runtime import progress, serial_blas

_ENTRIES_AT_ONCE: Final = 256  # bounds the memory for an item that is in many lists

# The constants below were chosen on a validation fold of amazon-instruments' training rows.

# A term's probability is a weighted mean of its shares of the item's reviews and of the user's.
# Each is shrunk toward its share of all reviews, as if by this many more.
_ITEM_WEIGHT: Final = 0.55
_PRIOR_REVIEWS: Final = 4.0
# A term in every review is worth this much less than a rare one.
_COMMON_DISCOUNT: Final = 0.5
# Gains are divided by the length plus this, so that scraps do not win.
_LENGTH_OFFSET: Final = 3.0
# The logarithm of a sentence's score falls by this for a rating at the far end of the scale,
_RATING_PENALTY: Final = 1.5
# and moves by up to this for words that are usual in ratings on the wanted side of the mean.
_SENTIMENT_BONUS: Final = 0.4

_FEWEST_WORDS: Final = 4  # of any sentence but the first
_MOST_OVERLAP: Final = 0.6  # the share of a sentence's terms that an earlier one may hold


def quotes(lists: Any, reviews: Any, *, sentences: int = 4, max_words: int = 50) -> pd.DataFrame:
    """Real sentences from each listed item's reviews, chosen for the user.

    They cover what is usually said of the item and what the user usually writes about. None is the
    user's own, and none holds contact details.

    Args:
        lists: A table or file of users and items, such as ``recommend`` gives. The sentences' tone
            follows its ``rating`` column, or else the item's mean rating.
        reviews: A table or file of users, items and reviews, with ratings if there are any.
        sentences: The most sentences for one entry.
        max_words: The most words in all of one entry's sentences.

    Returns:
        A row for each sentence, best first, under its entry's index in ``lists``. It has the
        entry's IDs, the ``quote``, and ``row``: its review's position in ``reviews``, from 0.
        An item that nobody else has reviewed has no rows.
    """
    Constraint(int, low=1, high=100).check("sentences", sentences)
    Constraint(int, low=1, high=10_000).check("max_words", max_words)
    options: dict[str, Any] = dict.fromkeys(["timestamp", "event", "quantity", "order"], False)
    options["invalid"] = "raise"  # a row that was left out would move the rows after it
    sources = as_sources(lists, rating="rating", **options)
    entries = read_table(sources, "events")
    if not any("rating" in source.matched for source in sources):  # a list's score is no rating
        entries = replace(entries, rating=None)
    written = read_table(reviews, "events", **options)
    if written.review is None:
        problem = "The reviews have no column of text."
        raise DataError(problem, " Name it with ", ColumnOption("review"), ".")
    review_item, item = _item_codes(written, entries)
    user = _codes_in(entries.user, written.user)
    rating, wanted = _ratings(written, review_item, entries, item)

    read = Reviews(written, review_item, rating, user, item)
    chosen = np.full((len(entries), sentences), UNKNOWN)
    with serial_blas():
        for batch in progress(_batches(item), "Choosing quotes"):
            one_item, users, tones = item[batch[0]], user[batch], wanted[batch]
            chosen[batch] = _choose(read, one_item, users, tones, sentences, max_words)
    entry, place = (chosen >= 0).nonzero()
    sentence = chosen[entry, place]
    if len(entries) and not len(read.by_item.columns):
        example = f"The lists' items look like {entries.item.names[0].as_py()!r}."
        warn(f"No listed item has a review, so there are no quotes. {example}")
    ids = {"user": entries.user, "item": entries.item, "domain": entries.domain}
    columns = {name: column.values(entry) for name, column in ids.items() if column is not None}
    columns["quote"] = as_column(read.sentences.text.take(sentence))
    columns["row"] = read.row[read.sentences.review[sentence]]
    return pd.DataFrame(columns, entry if entries.labels is None else entries.labels[entry])


def _codes_in(column: IdColumn, known: IdColumn) -> Codes:
    """Each row's code among the names of ``known``, or -1."""
    return pc.index_in(column.names, known.names).fill_null(UNKNOWN).to_numpy()[column.codes]


def _item_codes(written: Table, entries: Table) -> tuple[Codes, Codes]:
    """The item of each review and of each entry. Where both name domains, these must match too."""
    known, asked = written.item.codes, _codes_in(entries.item, written.item)
    if written.domain is None or entries.domain is None:
        return known, asked
    domain = _codes_in(entries.domain, written.domain)
    codes, keys = pd.factorize(known.astype(np.int64) << 32 | written.domain.codes)
    found = pd.Index(keys).get_indexer(pd.Index(asked.astype(np.int64) << 32 | domain))
    return codes.astype(np.int32), found.astype(np.int32)


def _ratings(
    written: Table, review_item: Codes, entries: Table, item: Codes
) -> tuple[Doubles, Doubles]:
    """The rating of each review and the one wanted for each entry, from 0 to 1 in each domain."""
    if written.rating is None or not len(written):
        return np.full(len(written), np.nan), np.full(len(entries), np.nan)
    domain = np.zeros(len(written)) if written.domain is None else written.domain.codes
    by_domain = pd.Series(written.rating).groupby(domain)
    scales = pd.DataFrame({"low": by_domain.transform("min"), "high": by_domain.transform("max")})
    own = scales.assign(rating=written.rating)
    asked = own.groupby(review_item).mean().reindex(item)
    if entries.rating is not None:
        asked["rating"] = np.where(np.isnan(entries.rating), asked.rating, entries.rating)
    rating, wanted = (((x.rating - x.low) / (x.high - x.low)).clip(0, 1) for x in (own, asked))
    return rating.to_numpy(), wanted.to_numpy()


def _batches(item: Codes) -> list[Array]:
    """The entries whose items have reviews, in batches of one item."""
    known = np.flatnonzero(item >= 0)
    order = known[np.argsort(item[known], kind="stable")]
    first = np.diff(item[order], prepend=UNKNOWN) != 0
    first[::_ENTRIES_AT_ONCE] = True
    return np.split(order, np.flatnonzero(first))[1:]


def _choose(
    reviews: Reviews, item: int, users: Codes, wanted: Doubles, most: int, max_words: int
) -> Offsets:
    """For each user a row of sentences about the item, best first and padded with -1.

    ``wanted`` is the rating whose tone each user's sentences should have.
    """
    sentences, sources = reviews.sentences, reviews.by_item.rows(np.array([item])).columns
    candidates = runs(sentences.starts, sources)[1]
    candidates = candidates[sentences.quotable[candidates]]
    chosen = np.full((len(users), most), UNKNOWN)
    if not len(candidates):
        return chosen
    rows = sentences.terms.rows(candidates)
    terms, columns = np.unique(rows.columns, return_inverse=True)
    matrix = scipy.sparse.csr_array((np.ones(len(columns), np.float32), columns, rows.starts))
    probabilities = _probabilities(reviews, item, sources, users, terms)
    weights = probabilities * (1 - _COMMON_DISCOUNT * reviews.frequencies[terms])
    lengths, sizes = sentences.lengths[candidates], rows.counts()
    factors = _tone_match(reviews, candidates, wanted) / (lengths + _LENGTH_OFFSET)
    factors *= reviews.user[sentences.review[candidates]] != users[:, None]
    words_left = np.full((len(users), 1), float(max_words))
    for place in range(most):  # greedy maximum coverage, for all the users at once
        scores = (matrix @ weights.T).T * factors * (lengths <= words_left)
        active = np.flatnonzero(scores.max(axis=1) > 0)
        if not len(active):
            break
        best = scores[active].argmax(axis=1)
        chosen[active, place] = candidates[best]
        words_left[active, 0] -= lengths[best]
        starts, entries = runs(rows.starts, best)
        used = active[owners(starts)], columns[entries]
        # A term's second use is as likely, given the first, as the first was.
        weights[used] *= probabilities[used]
        covered = np.zeros_like(weights)
        covered[used] = 1
        overlap = (matrix @ covered.T).T / sizes
        factors *= (overlap < _MOST_OVERLAP) & (lengths >= _FEWEST_WORDS)
    return chosen


def _probabilities(
    reviews: Reviews, item: int, sources: Codes, users: Codes, terms: Codes
) -> Floats:
    """The probability that each user would use each term, leaving out their review of the item."""
    prior = _PRIOR_REVIEWS * reviews.frequencies[terms]
    singly = Sparse(np.arange(len(sources) + 1), sources, len(reviews.row))
    others = (reviews.user[sources] != users[:, None]).astype(np.float32)
    of_item = others @ reviews.counts(singly, terms) + prior
    of_item /= others.sum(axis=1, keepdims=True) + _PRIOR_REVIEWS
    own = reviews.by_user.rows(users)
    own = own.take(reviews.item[own.columns] != item)
    of_user = reviews.counts(own, terms) + prior
    of_user /= own.counts()[:, None] + _PRIOR_REVIEWS
    return _ITEM_WEIGHT * of_item + (1 - _ITEM_WEIGHT) * of_user


def _tone_match(reviews: Reviews, candidates: Offsets, wanted: Doubles) -> Doubles:
    """By user and sentence, a factor for how well its review's rating and its words suit."""
    mean, deviation, sentiment = reviews.sentiment
    gaps = np.abs(reviews.rating[reviews.sentences.review[candidates]] - wanted[:, None])
    side = np.clip((wanted[:, None] - mean) / deviation, -1, 1)
    bonus = np.nan_to_num(_SENTIMENT_BONUS * side * sentiment[candidates])
    return np.exp(bonus - _RATING_PENALTY * np.nan_to_num(gaps))
