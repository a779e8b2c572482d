"""The words that a model of text knows, and reviews as their codes."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np
import pyarrow as pa

from xdcf.arrays import Array, Codes, Offsets, runs, starts_of
from xdcf.errors import DataError, column_option

END: Final = 0  # also the input that starts a review
UNKNOWN_WORD: Final = 1
MAX_WORDS: Final = 2000
_MARKERS: Final = ("</s>", "<unk>")  # the tokeniser can produce neither
_MOST_WORDS: Final = 50_000
_BLOCK: Final = 4096
# By default a word must occur √tokens / 150 times, but at least 2 and at most the paper's 50.
_MIN_COUNT_DIVISOR: Final = 150
_MIN_COUNT_RANGE: Final = (2, 50)


@dataclass(frozen=True)
class Corpus:
    """One run of codes for each row. A row without a review has an empty run.

    A run closes with ``END``, unless the length limit cut the review short.
    """

    starts: Offsets
    codes: Codes

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.starts)

    def take(self, rows: Array) -> "Corpus":
        starts, places = runs(self.starts, rows)
        return Corpus(starts, self.codes[places])


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Words by falling count, after the two markers. Each is in its commonest letter case."""

    words: pa.LargeStringArray
    counts: Offsets
    max_words: int
    capitalised: bool  # whether most reviews open with a capital
    screened: bool = False  # whether contact details were left out, which xdcf 0.1 did not do

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, reviews: pa.LargeStringArray) -> Corpus:
        forms, corpus = _scan(reviews, self.max_words)
        return _recode(corpus, forms, self.code_of)

    @cached_property
    def forms(self) -> list[str]:
        return self.words.to_pylist()

    @cached_property
    def code_of(self) -> dict[str, int]:
        """The code of each word, in lower case."""
        return _codes_of(self.forms)


def learn_reviews(
    reviews: pa.LargeStringArray | None, max_words: int, min_count: int | None, model: str
) -> tuple[Vocabulary, Corpus]:
    """The vocabulary of training reviews, and those reviews in it."""
    forms, corpus = _scan(
        pa.array([], pa.large_string()) if reviews is None else reviews, max_words
    )
    if not len(corpus.codes):
        raise DataError(
            f"{model} learns from review text, and these ratings have none. Name the text's column "
            f"with {column_option('review')}, or use CDN or BayesCF, which need only ratings."
        )
    form_counts = np.bincount(corpus.codes, minlength=len(forms))
    totals: dict[str, int] = defaultdict(int)
    commonest: dict[str, str] = {}
    for code in np.argsort(-form_counts[1:], kind="stable") + 1:
        word = forms[code].lower()
        totals[word] += int(form_counts[code])
        commonest.setdefault(word, forms[code])
    highest = max(totals.values())
    if min_count is None:
        min_count = min(
            np.clip(round(len(corpus.codes) ** 0.5 / _MIN_COUNT_DIVISOR), *_MIN_COUNT_RANGE),
            highest,
        )
    if highest < min_count:
        raise DataError(
            f"No word occurs {min_count} times in the reviews; the commonest occurs "
            f"{highest} times. Lower min_count, or leave it to follow the data."
        )
    ranked = sorted(totals, key=totals.__getitem__, reverse=True)[:_MOST_WORDS]
    kept = [commonest[word] for word in ranked if totals[word] >= min_count]
    words = [*_MARKERS, *kept]
    first = corpus.codes[corpus.starts[:-1][corpus.lengths > 0]]
    case = np.array([form[0].isupper() - form[0].islower() for form in forms])
    encoded = _recode(corpus, forms, _codes_of(words))
    counts = np.bincount(encoded.codes, minlength=len(words)).astype(np.int64)
    capitalised, text = bool(case[first].sum() > 0), pa.array(words, pa.large_string())
    return Vocabulary(text, counts, max_words, capitalised, screened=True), encoded


def _codes_of(words: list[str]) -> dict[str, int]:
    return {word.lower(): code for code, word in enumerate(words)}


def _scan(reviews: pa.LargeStringArray, max_words: int) -> tuple[list[str], Corpus]:
    """Every distinct token as it was written, and the reviews as codes of those."""
    from xdcf.models.neural.tokens import tokenise_screened

    code_of: dict[str, int] = defaultdict(lambda: len(code_of), {_MARKERS[END]: END})
    codes, lengths = array("i"), array("q")
    for start in range(0, len(reviews), _BLOCK):
        for tokens in tokenise_screened(reviews.slice(start, _BLOCK).to_pylist(), max_words + 1):
            if len(tokens) > max_words:
                tokens.pop()
            elif tokens:
                tokens.append(_MARKERS[END])
            codes.extend(map(code_of.__getitem__, tokens))
            lengths.append(len(tokens))
    return list(code_of), Corpus(starts_of(np.asarray(lengths)), np.asarray(codes, np.int32))


def _recode(corpus: Corpus, forms: list[str], code_of: dict[str, int]) -> Corpus:
    table = np.array([code_of.get(form.lower(), UNKNOWN_WORD) for form in forms], np.int32)
    return Corpus(corpus.starts, table[corpus.codes])
