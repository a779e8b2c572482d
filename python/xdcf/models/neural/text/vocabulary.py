"""The words that a model of text knows, and reviews as codes of them or of their characters."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Final

import numpy as np
import pyarrow as pa

from xdcf.arrays import Array, Codes, Doubles, Offsets, runs, starts_of
from xdcf.errors import DataError
from xdcf.messages import ColumnOption
from xdcf.storage.shapes import Sizes, require, shaped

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

    def __iter__(self) -> Iterator[list[int]]:
        return (self.codes[start:stop].tolist() for start, stop in pairwise(self.starts))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Words by falling count, after the two markers. Each is in its commonest letter case."""

    words: pa.LargeStringArray
    counts: Annotated[Offsets, (0, 2**48)]
    max_words: Annotated[int, (1, MAX_WORDS)]
    capitalised: bool  # whether most reviews open with a capital
    screened: bool = False  # whether contact details were left out, which xdcf 0.1 did not do

    def encode(self, reviews: pa.LargeStringArray) -> Corpus:
        return self.recode(*_scan(reviews, self.max_words))

    def recode(self, forms: list[str], corpus: Corpus) -> Corpus:
        """From codes of these forms to codes of the vocabulary."""
        codes = np.array([self.code_of.get(form.lower(), UNKNOWN_WORD) for form in forms], np.int32)
        return Corpus(corpus.starts, codes[corpus.codes])

    def symbols(self, characters: bool) -> "WordSymbols":
        return (CharacterSymbols if characters else WordSymbols)(self)

    @cached_property
    def forms(self) -> list[str]:
        return self.words.to_pylist()

    @cached_property
    def code_of(self) -> dict[str, int]:
        """The code of each word, in lower case."""
        return {form.lower(): code for code, form in enumerate(self.forms)}

    def check_shapes(self, sizes: Sizes) -> None:
        shaped(self, counts=len(self.words))
        require(all(self.forms), "a word is empty")


def learn_reviews(
    reviews: pa.LargeStringArray | None, max_words: int, min_count: int | None, model: str
) -> tuple[Vocabulary, Corpus]:
    """The vocabulary of training reviews, and those reviews in it."""
    forms, corpus = _scan(pa.array([]) if reviews is None else reviews, max_words)
    if not len(corpus.codes):
        cause = f"{model} learns from review text, and these ratings have none. "
        others = ", or use CDN or BayesCF, which need only ratings."
        raise DataError(cause, "Name the text's column with ", ColumnOption("review"), others)
    form_counts = np.bincount(corpus.codes, minlength=len(forms))
    totals: Counter[str] = Counter()
    commonest: dict[str, str] = {}
    for code in np.argsort(-form_counts[1:], kind="stable") + 1:
        word = forms[code].lower()
        totals[word] += int(form_counts[code])
        commonest.setdefault(word, forms[code])
    highest = max(totals.values())
    if min_count is None:
        usual = np.clip(round(len(corpus.codes) ** 0.5 / _MIN_COUNT_DIVISOR), *_MIN_COUNT_RANGE)
        min_count = min(usual, highest)
    if highest < min_count:
        cause = f"No word occurs {min_count} times in the reviews; the commonest occurs {highest}"
        raise DataError(f"{cause} times. Lower min_count, or leave it to follow the data.")
    kept = [commonest[word] for word, n in totals.most_common(_MOST_WORDS) if n >= min_count]
    words = pa.array([*_MARKERS, *kept], pa.large_string())
    first = corpus.codes[corpus.starts[:-1][corpus.lengths > 0]]
    case = np.array([form[0].isupper() - form[0].islower() for form in forms])
    uncounted = Vocabulary(words, np.zeros(0, np.int64), max_words, bool(case[first].sum() > 0))
    encoded = uncounted.recode(forms, corpus)
    counts = np.bincount(encoded.codes, minlength=len(words)).astype(np.int64)
    return replace(uncounted, counts=counts, screened=True), encoded


def _scan(reviews: pa.LargeStringArray, max_words: int) -> tuple[list[str], Corpus]:
    """Every distinct token as it was written, and the reviews as codes of those."""
    from xdcf.models.neural.text.tokens import tokenise_screened  # which needs the extra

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


class WordSymbols:
    """What an LSTM reads and writes: one symbol a word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.counts: Doubles = vocabulary.counts.astype(np.float64)
        self.most_per_word, self.longest_repeat, self.never_first = 1, 3, [END]

    def spell(self, corpus: Corpus) -> Corpus:
        return corpus

    def ends_word(self, symbols: Array) -> Array:
        return symbols != END

    def tokens(self, symbols: Codes) -> list[str]:
        return [self.vocabulary.forms[code] for code in symbols]


class CharacterSymbols(WordSymbols):
    """A word is its lower-case characters and a space, and each marker is one symbol.

    So a review holds the same information as in words, and the perplexities can be compared.
    """

    _SPACE: Final = 2

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        words = [form.lower() + " " for form in vocabulary.forms[2:]]
        self._characters = ["", "", " ", *sorted(set("".join(words)) - {" "})]
        code_of = {character: code for code, character in enumerate(self._characters)}
        lengths = np.array([1, 1, *map(len, words)])
        codes = np.array([END, UNKNOWN_WORD, *map(code_of.get, "".join(words))], np.int32)
        self._spellings = Corpus(starts_of(lengths), codes)
        self.counts = np.bincount(codes, np.repeat(self.counts, lengths)).astype(np.float64)
        self.most_per_word = min(int(lengths.max()), 20)
        self.longest_repeat, self.never_first = 24, [END, self._SPACE]

    def spell(self, corpus: Corpus) -> Corpus:
        starts, places = runs(self._spellings.starts, corpus.codes)
        return Corpus(starts[corpus.starts], self._spellings.codes[places])

    def ends_word(self, symbols: Array) -> Array:
        return symbols == self._SPACE

    def tokens(self, symbols: Codes) -> list[str]:
        forms, code_of = self.vocabulary.forms, self.vocabulary.code_of
        words = "".join(self._characters[code] for code in symbols).split()
        return [forms[code_of[word]] if word in code_of else word for word in words]
