"""The reviews that some lists call for: their sentences, words and sentiment."""

from functools import cached_property
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Codes, Doubles, Floats, Mask, counts_of, owners, runs, starts_of
from xdcf.data.catalogue.contacts import without_contacts
from xdcf.data.catalogue.words import MARKUP, split_words
from xdcf.data.sparse import Sparse
from xdcf.data.table import Table

# At most so many reviews are read: of an item, of a user, and to learn which words are usual.
# The cost then follows the lists, however many reviews there are.
_ITEM_REVIEWS: Final = 40
_USER_REVIEWS: Final = 20
_SAMPLE_REVIEWS: Final = 5000
# A term's effect on the rating is shrunk as if this many more reviews had shown none.
_EFFECT_SHRINK: Final = 10
_LONGEST_REVIEW: Final = 2000  # characters; the sentences beyond are not read
_BATCH: Final = 4096  # reviews
# Control characters mark the text while it is cut up. A sentence that keeps one is not quoted.
_UNQUOTABLE, _KEPT_SPACE, _BREAK = "\0", "\1", "\2"
_CLOSING: Final = r"""["')\]\x{2019}\x{201D}\x{300D}\x{FF09}]*"""
_BREAKS: Final = {
    r"(?i)</?(?:br|p|div|ul|ol|li)\s*/?>": _BREAK,
    r"(\b(?:Mrs?|Ms|Dr|St|[Vv]s|e\.g|i\.e|approx)\.) ": rf"\1{_KEPT_SPACE}",
    rf"([.!?…।؟]{_CLOSING})\s": rf"\1{_BREAK}",
    rf"([。\x{{FF01}}\x{{FF1F}}]+{_CLOSING})": rf"\1{_BREAK}",
    r"\n(\P{Ll})": rf"{_BREAK}\1",  # before a small letter, the line was only wrapped
    r"(\p{Ll}[.!?]+)(\p{Lu})": rf"\1{_BREAK}\2",  # a missing space
    r"(\p{Thai}) +(\p{Thai})": rf"\1{_BREAK}\2",
    _KEPT_SPACE: " ",
}
# Tags and escapes would show as they are, and one such as &#64; can hide an address.
_NOT_FOR_SHOW: Final = rf"[\x00-\x08]|&#?\w+;|{MARKUP}"


class Sentences:
    """The sentences of some reviews, in order."""

    def __init__(self, reviews: pa.LargeStringArray) -> None:
        lists = _split(reviews)
        self.starts = starts_of(pc.list_value_length(lists).to_numpy())  # by review
        self.review = owners(self.starts)  # of each sentence
        self.text = text = pc.utf8_trim_whitespace(lists.flatten())
        firsts = range(0, max(len(text), 1), _BATCH)
        batches = [split_words(text[first : first + _BATCH]) for first in firsts]
        row = np.concatenate([x.row + first for x, first in zip(batches, firsts, strict=True)])
        word = pa.concat_arrays([x.text for x in batches]).dictionary_encode()
        attached = np.concatenate([x.attached for x in batches])
        # In words; a character of a script without spaces counts as half.
        self.lengths = np.bincount(row, 1 - attached / 2, len(text)).astype(float)
        shown = pc.invert(pc.match_substring_regex(text, _NOT_FOR_SHOW))
        self.quotable = shown.to_numpy(zero_copy_only=False) & (self.lengths > 0)

        # The terms of a sentence are its distinct words and pairs of words.
        codes, word_count = word.indices.to_numpy(), len(word.dictionary)
        second = np.flatnonzero(row[1:] == row[:-1]) + 1
        keys = codes[second - 1].astype(np.int64) << 32 | codes[second]
        pair = pa.array(keys).dictionary_encode()
        term_count = word_count + len(pair.dictionary)
        term = np.append(codes, word_count + pair.indices.to_numpy())
        self.terms = Sparse.of_pairs(np.append(row, row[second]), term, len(text), term_count)


def _split(reviews: pa.LargeStringArray) -> pa.ListArray:
    text = pc.utf8_slice_codeunits(reviews, 0, _LONGEST_REVIEW)
    # The last sentence of a review that was cut short is unfinished.
    ends = pc.if_else(pc.equal(text, reviews), "", _UNQUOTABLE).cast(text.type)
    text = pc.binary_join_element_wise(text, ends, pa.scalar("", text.type))
    # Before the split, which would cut an address or a number at its full stops.
    text = without_contacts(text, _UNQUOTABLE)
    for pattern, replacement in _BREAKS.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.split_pattern(text, _BREAK)


class Reviews:
    """Some rows of a table of reviews, numbered from 0. Ratings run from 0 to 1, or are NaN."""

    def __init__(self, table: Table, item: Codes, rating: Doubles, users: Codes, items: Codes):
        """Of all reviews, with their items and ratings, those read for these users and items."""
        text, user = table.review, table.user.codes
        written = pc.binary_length(text).fill_null(0).to_numpy() > 0
        # An item's reviews give its quotes. A user's show how they write, a sample how all do.
        by_item = _stratified(item, written & np.isin(item, items), rating, _ITEM_REVIEWS)
        by_user = _stratified(user, written & np.isin(user, users), rating, _USER_REVIEWS)
        sample = np.flatnonzero(written)[:: written.sum() // _SAMPLE_REVIEWS + 1]
        self.row = row = np.unique(np.concatenate([by_item.columns, by_user.columns, sample]))
        self.by_item, self.by_user = (
            Sparse(each.starts, np.searchsorted(row, each.columns).astype(np.int32), len(row))
            for each in (by_item, by_user)
        )
        self.user, self.item, self.rating = user[row], item[row], rating[row]
        self.sentences, self.sample = Sentences(pc.take(text, row)), np.searchsorted(row, sample)

        terms = self.sentences.terms
        review = self.sentences.review[owners(terms.starts)]
        self._terms = Sparse.of_pairs(review, terms.columns, len(row), terms.column_count)
        # Document frequency: the share of all reviews that hold each term.
        uses = counts_of(self._terms.rows(self.sample).columns, terms.column_count)
        self.frequencies = (uses / len(sample)).astype(np.float32)
        # Zeros by term, which ``counts`` borrows so that its cost follows the terms asked for.
        self._places = np.zeros(terms.column_count, np.int64)

    def counts(self, groups: Sparse, terms: Codes) -> Floats:
        """For each row of reviews, how many of them hold each of these terms."""
        found, width = self._terms.rows(groups.columns), len(terms) + 1
        self._places[terms] = np.arange(1, width)
        column = self._places[found.columns]  # 0 for a term that was not asked for
        self._places[terms] = 0
        row = np.repeat(owners(groups.starts), found.counts()).astype(np.int64)
        counts = np.bincount(row * width + column, minlength=len(groups) * width)
        return counts.reshape(-1, width)[:, 1:].astype(np.float32)

    @cached_property
    def sentiment(self) -> tuple[float, float, Doubles]:
        """The ratings' mean and deviation, and each sentence's sentiment from -1 to 1."""
        rated, terms = self.sample[~np.isnan(self.rating[self.sample])], self.sentences.terms
        ratings = self.rating[rated]
        if len(np.unique(ratings)) < 2:
            return 0, 1, np.zeros(len(terms))
        uses = self._terms.rows(rated).to_scipy().T
        effects = uses @ (ratings - ratings.mean()) / (uses.sum(axis=1) + _EFFECT_SHRINK)
        scores = terms.to_scipy() @ effects / np.sqrt(np.maximum(terms.counts(), 1))
        spread = scores[runs(self.sentences.starts, rated)[1]].std()
        return ratings.mean(), ratings.std(), np.tanh(scores / max(2 * spread, 1e-9))


def _stratified(owner: Codes, usable: Mask, rating: Doubles, most: int) -> Sparse:
    """For each owner, up to ``most`` of its usable rows, evenly spaced in order of rating."""
    rows = np.flatnonzero(usable)
    rows = rows[np.lexsort((rating[rows], owner[rows]))]
    counts = np.bincount(owner[rows], minlength=owner.max(initial=0) + 1)
    starts = starts_of(np.minimum(counts, most))
    group = owners(starts)
    nth, stride = np.arange(len(group)) - starts[group], (counts[group] - 1) / (most - 1)
    places = starts_of(counts)[group] + np.rint(nth * np.maximum(stride, 1)).astype(np.int64)
    return Sparse(starts, rows[places].astype(np.int32), len(owner))
