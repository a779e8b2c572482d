"""Splits texts in any script into words, a whole array at a time, and counts words and labels."""

from enum import IntEnum
from functools import cache, partial
from hashlib import blake2b
from itertools import pairwise
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy
from numpy.typing import NDArray

from xdcf.arrays import Array, Codes, Levels, Mask, owners, starts_of
from xdcf.data.catalogue.contacts import without_contacts
from xdcf.data.catalogue.values import TAG_SEPARATOR, Kind, as_numbers, as_text, list_lengths
from xdcf.data.ids import buffers, from_buffers
from xdcf.runtime import thread_map

# Scripts that put no spaces between words, as the inside of a character class.
UNSPACED: Final = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
MARKUP: Final = r"</?[a-zA-Z][a-zA-Z0-9]*(?:\s+[\w-]+=[^<>]*|\s*/?)>"

Hashes: TypeAlias = NDArray[np.uint64]
# The rows, the terms that they hold, and what each of these counts for.
_Entries: TypeAlias = tuple[Array, pa.Array, Any]

# Text is split in batches of about this many bytes, which bounds the memory of each thread.
_BATCH_BYTES: Final = 1 << 20
_LONGEST_TEXT: Final = 20_000
# A label's own words, and a whole set of tags, count for less than a label. They keep
# "drama romance" near "drama", and "Smith, Ann" apart from "Smith, John".
_BESIDE_A_LABEL: Final = 0.5
# Around a label, with the brackets and quotes of a list that was written to a text file.
_PADDING: Final = " \t\r\n[]{}'\"#"


class _Category(IntEnum):
    GAP = 0
    LETTER = 1  # joins the letters beside it
    SINGLE = 2  # a token of its own
    MARK = 3  # joins whatever is before it


_PATTERNS: Final = {
    _Category.LETTER: r"[\pL\pN]",
    # Korean has spaces, but joins its endings to words. A decomposed syllable starts in this range.
    _Category.SINGLE: rf"[{UNSPACED}\x{{1100}}-\x{{115F}}]",
    _Category.MARK: r"[\pM\x{1160}-\x{11FF}]",
}


class SplitTexts(NamedTuple):
    """The words of several texts, in order. In a script without spaces, each character is one."""

    row: Codes
    text: pa.LargeStringArray
    attached: Mask  # whether a word is a character that follows another without a space

    def pairs(self, second: Mask) -> tuple[Codes, pa.LargeStringArray]:
        """The row and the text of each of these words, joined to the word before it."""
        places = np.flatnonzero(second)
        halves = self.text.take(places - 1), self.text.take(places)
        space = pa.scalar(" ", self.text.type)
        return self.row[places], pc.binary_join_element_wise(*halves, space)


def fold(texts: pa.Array) -> pa.LargeStringArray:
    """In lower case, without accents, and with one form for each character. Null becomes empty."""
    texts = texts.cast(pa.large_string()).fill_null("")
    wide = pc.invert(pc.string_is_ascii(texts))
    decomposed = pc.utf8_lower(pc.utf8_normalize(texts.filter(wide), "NFKD"))
    plain = pc.replace_substring_regex(decomposed, r"[\x{300}-\x{36F}]", "")
    return pc.replace_with_mask(pc.ascii_lower(texts), wide, plain)


def split_words(texts: pa.Array) -> SplitTexts:
    """The folded words of each text. It needs some 30 bytes for each character."""
    starts, utf8 = buffers(fold(texts))
    utf8 = utf8[: starts[-1]]
    points = np.frombuffer(utf8.tobytes().decode().encode("utf-32-le"), np.uint32)
    category = _categories(int(points.max(initial=0)).bit_length())[points]
    offsets = np.append(np.flatnonzero(utf8 & 0xC0 != 0x80), len(utf8))  # of each character
    row_starts = np.searchsorted(offsets, starts)

    # Cut the characters into runs, each of which is a word or a gap.
    bases, is_mark = category, category == _Category.MARK
    if is_mark.any():  # each takes the category of the character that it stands on
        bases = category[np.maximum.accumulate(np.where(is_mark, 0, np.arange(len(category))))]
    begins = np.ones(len(category) + 1, bool)
    begins[1:-1] = (bases[1:] != bases[:-1]) | (category[1:] == _Category.SINGLE)
    begins[row_starts] = True
    cuts = np.flatnonzero(begins)
    runs = from_buffers(offsets[cuts], utf8)
    category, row = bases[cuts[:-1]], owners(np.searchsorted(cuts, row_starts))
    attached = category == _Category.SINGLE
    attached[1:] &= attached[:-1] & (row[1:] == row[:-1])
    attached[:1] = False
    words = np.flatnonzero(category != _Category.GAP)
    return SplitTexts(row[words], runs.take(words), attached[words])


@cache
def _categories(bits: int) -> Levels:
    """The category of every code point of up to this many bits."""
    points: Array = np.arange(min(2**bits, 0x110000), dtype=np.uint32)
    points[0xD800:0xE000] = 0  # surrogates are not characters
    characters = pa.array(list(points.tobytes().decode("utf-32-le")))
    categories = np.zeros(len(points), np.uint8)
    for category, pattern in _PATTERNS.items():
        categories[np.asarray(pc.match_substring_regex(characters, pattern))] = category
    return categories


class Counts(NamedTuple):
    """A SciPy matrix of rows by terms, and the terms."""

    matrix: Any
    terms: pa.LargeStringArray

    def hashes(self, places: Array) -> Hashes:
        """These terms as a model stores them, so that its file holds nobody's words."""
        terms = self.terms.take(places).cast(pa.large_binary()).to_pylist()
        digests = b"".join([blake2b(term, digest_size=8).digest() for term in terms])
        return np.frombuffer(digests, "<u8")


def count_terms(values: pa.Array, kind: Kind) -> Counts:
    """How often each row holds each word or label."""
    if pa.types.is_map(values.type):
        pairs = values.cast(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
        labels, weights = pairs.flatten().flatten()
        rows = owners(starts_of(list_lengths(pairs)))
        return _counted(len(values), [(rows, as_text(labels), np.nan_to_num(as_numbers(weights)))])
    texts = as_text(values).fill_null("")
    starts = buffers(texts)[0]
    firsts = np.unique(np.searchsorted(starts, np.arange(starts[0], starts[-1], _BATCH_BYTES)))
    cuts = [0, *firsts[1:], len(texts)]
    count = _count_words if kind == "text" else _count_labels
    batches = [partial(count, texts[start:stop]) for start, stop in pairwise(cuts)]
    return _stacked(thread_map(batches, int(starts[-1] - starts[0])))


def _count_words(texts: pa.Array) -> Counts:
    texts = pc.utf8_slice_codeunits(texts, 0, _LONGEST_TEXT)
    texts = without_contacts(pc.replace_substring_regex(texts, rf"{MARKUP}|&#?\w+;", " "))
    return _counted(len(texts), _words(texts, 1))


def _count_labels(texts: pa.Array) -> Counts:
    distinct = texts.dictionary_encode()
    texts = pc.utf8_trim(fold(distinct.dictionary), _PADDING)
    tags = pc.split_pattern_regex(texts, TAG_SEPARATOR)
    entries = [
        (pc.list_parent_indices(tags).to_numpy(), pc.utf8_trim(tags.flatten(), _PADDING), 1),
        (np.arange(len(texts)), texts, _BESIDE_A_LABEL),
        *_words(texts, _BESIDE_A_LABEL),
    ]
    matrix, terms = _counted(len(texts), entries)
    return Counts(matrix[distinct.indices.to_numpy()], terms)


def _words(texts: pa.Array, weight: float) -> list[_Entries]:
    """Without spaces, pairs of characters stand in for words."""
    words = split_words(texts)
    return [(words.row, words.text, weight), (*words.pairs(words.attached), weight)]


def _counted(row_count: int, entries: list[_Entries]) -> Counts:
    rows = np.concatenate([row for row, _, _ in entries])
    terms = pa.concat_arrays([term for _, term, _ in entries]).dictionary_encode()
    counts = np.concatenate([np.full(len(row), count, np.float32) for row, _, count in entries])
    codes = terms.indices.to_numpy()
    counts[codes == terms.dictionary.index("").as_py()] = 0
    # By term, the rows are already in order, so adding up the repeats takes no sort.
    shape = row_count, len(terms.dictionary)
    matrix = scipy.sparse.csc_array((counts, (rows, codes)), shape).tocsr()
    matrix.eliminate_zeros()
    return Counts(matrix, terms.dictionary)


def _stacked(batches: list[Counts]) -> Counts:
    terms = pa.concat_arrays([batch.terms for batch in batches]).dictionary_encode()
    ends = np.cumsum([len(batch.terms) for batch in batches])
    parts = []
    for (part, _), codes in zip(batches, np.split(terms.indices.to_numpy(), ends), strict=False):
        arrays = part.data, codes[part.indices], part.indptr
        parts.append(scipy.sparse.csr_array(arrays, (part.shape[0], len(terms.dictionary))))
    return Counts(scipy.sparse.vstack(parts, format="csr"), terms.dictionary)
