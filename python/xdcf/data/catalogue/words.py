"""Splits texts in any script into words, a whole array at a time."""

from enum import IntEnum
from functools import cache
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Codes, Levels, Mask, owners
from xdcf.data.ids import buffers, from_buffers

# Scripts that put no spaces between words, as the inside of a character class.
UNSPACED: Final = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
MARKUP: Final = r"</?[a-zA-Z][a-zA-Z0-9]*(?:\s+[\w-]+=[^<>]*|\s*/?)>"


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
    bases = category if category.max(initial=0) < _Category.MARK else _without_marks(category)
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


def _without_marks(category: Levels) -> Levels:
    """Each mark takes the category of the character that it stands on."""
    places = np.where(category == _Category.MARK, 0, np.arange(len(category)))
    return category[np.maximum.accumulate(places)]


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
