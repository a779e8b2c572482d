"""Reviews as sentences, and sentences as their words and pairs of words."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Codes, Doubles, Mask, Offsets, owners, starts_of
from xdcf.data.catalogue.contacts import without_contacts
from xdcf.data.catalogue.words import MARKUP, split_words
from xdcf.data.sparse import Sparse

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


@dataclass(frozen=True)
class Sentences:
    """The sentences of some reviews, in order."""

    starts: Offsets  # of each review's sentences
    text: pa.LargeStringArray
    quotable: Mask
    lengths: Doubles  # in words; a character of a script without spaces counts as half
    terms: Sparse  # the distinct words and pairs of words of each sentence

    @classmethod
    def of(cls, reviews: pa.LargeStringArray) -> Self:
        lists = _split(reviews)
        text = pc.utf8_trim_whitespace(lists.flatten())
        rows, words, attached = [], [], []
        for start in range(0, max(len(text), 1), _BATCH):
            batch = split_words(text[start : start + _BATCH])
            rows.append(batch.row + start)
            words.append(batch.text)
            attached.append(batch.attached)
        row, word = np.concatenate(rows), pa.concat_arrays(words).dictionary_encode()
        lengths = np.bincount(row, 1 - np.concatenate(attached) / 2, len(text)).astype(float)
        shown = pc.invert(pc.match_substring_regex(text, _NOT_FOR_SHOW))
        quotable = shown.to_numpy(zero_copy_only=False) & (lengths > 0)

        codes, word_count = word.indices.to_numpy(), len(word.dictionary)
        second = np.flatnonzero(row[1:] == row[:-1]) + 1
        keys = codes[second - 1].astype(np.int64) << 32 | codes[second]
        pair = pa.array(keys).dictionary_encode()
        term_count = word_count + len(pair.dictionary)
        term = np.append(codes, word_count + pair.indices.to_numpy())
        terms = Sparse.of_pairs(np.append(row, row[second]), term, len(text), term_count)
        starts = starts_of(pc.list_value_length(lists).to_numpy())
        return cls(starts, text, quotable, lengths, terms)

    @cached_property
    def review(self) -> Codes:
        """The review of each sentence."""
        return owners(self.starts)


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
